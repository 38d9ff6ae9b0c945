# From the project's root: docker build --file deploy/Dockerfile --tag fission-gitops:0.1.0 .
FROM rust:1.100-trixie AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo install --locked --path . --root /out
RUN cp --dereference /usr/lib/*/libz.so.1 /out/

# glibc, OpenSSL and CA certificates, and no shell. Git is linked in, so no other program is run.
FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /out/bin/fission-gitops /usr/local/bin/
COPY --from=build /out/libz.so.1 /usr/lib/
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/fission-gitops"]
