//! Packs an archive that is too large for a plan's step, stores it with Fission, and creates its Package.

use std::{
    fs::File,
    io::{self, BufReader, BufWriter, Read, Seek},
    sync::Arc,
};

use super::{jobs::JobRunner, tenant::TenantState};
use crate::{
    fission::{self, Download},
    git::Mirror,
};
use model::{
    limits,
    names::{Namespace, TenantName},
    release::Recipe,
    source::Reader,
};
use planner::{
    Cause, CauseKind, Fault, Observed, Upload,
    render::archive::{self, Archive},
};

const WRITE_BUFFER: usize = 64 * 1024;

fn too_large(what: String) -> Fault {
    Cause::new(CauseKind::Build, what, "use fewer or smaller dependencies, or a container").into()
}

impl JobRunner {
    pub(super) async fn upload(
        &self,
        Upload { object, package, dependencies }: Upload,
        tenant: Arc<TenantState>,
        namespace: &Namespace,
    ) -> Result<(), Fault> {
        let permit = self.uploads.clone().acquire_owned().await;
        let dependencies = match dependencies {
            Some(built) => Some(self.dependencies(&tenant.name, &built, namespace).await?),
            None => None,
        };
        let out = self.scratch_file()?;
        // Packing goes on if this job is cancelled, so it holds the permit itself.
        let packing = move || (pack(&tenant.mirror, &package.artifact.recipe, dependencies, out), permit);
        let (file, _permit) = tokio::task::spawn_blocking(packing).await.map_err(Fault::infrastructure)?;
        let archive = self.store(file?, namespace).await?;
        self.create(&object.key, archive::fill(&object, archive).to_string()).await
    }

    fn scratch_file(&self) -> Result<File, Fault> {
        tempfile::tempfile_in(&self.state_dir.path).map_err(Fault::infrastructure)
    }

    /// What the build of a Package of dependencies gave, ready to be packed with code.
    async fn dependencies(&self, tenant: &TenantName, built: &Observed, namespace: &Namespace) -> Result<File, Fault> {
        let cache = self.state_dir.dependencies();
        if let Some(file) = cache.open(tenant, built) {
            return Ok(file);
        }
        let downloaded = BufReader::new(self.download(built, namespace).await?);
        let shrink = || {
            let out = BufWriter::with_capacity(WRITE_BUFFER, cache.new_file()?);
            let shrunk = archive::shrink(downloaded, out)?.into_inner().map_err(io::Error::from)?;
            Ok(cache.insert(tenant, built, shrunk)?)
        };
        tokio::task::block_in_place(shrink).map_err(|error| match error {
            archive::Error::TooManyFiles => too_large(error.to_string()),
            error => Fault::infrastructure(error),
        })
    }

    async fn download(&self, built: &Observed, namespace: &Namespace) -> Result<File, Fault> {
        let (services, url) = (self.services(), built.build_output().unwrap_or_default());
        let download = fission::download_to(&services, namespace, url, self.scratch_file()?, limits::DEPENDENCY_BYTES);
        match download.await.map_err(Fault::infrastructure)? {
            Download::Whole(file) => Ok(file),
            Download::TooLarge => {
                Err(too_large(format!("the dependencies take more than {} MiB", limits::DEPENDENCY_BYTES >> 20)))
            }
            Download::Missing => {
                // The next try finds no Package, and builds it again.
                self.writer.delete(built).await.map_err(Fault::infrastructure)?;
                Err(Cause::infrastructure("Fission has lost the archive of the dependencies").into())
            }
        }
    }

    async fn store(&self, mut file: File, namespace: &Namespace) -> Result<Archive, Fault> {
        let services = self.services();
        let size = file.metadata().map_err(Fault::infrastructure)?.len();
        if size <= archive::LITERAL_BYTES {
            let mut bytes = Vec::new();
            file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map_err(Fault::infrastructure)?;
            Ok(Archive::Literal(bytes))
        } else if size > limits::DEPENDENCY_BYTES {
            Err(too_large(format!(
                "the code and its dependencies take more than {} MiB",
                limits::DEPENDENCY_BYTES >> 20
            )))
        } else if services.capabilities.running.is_some() {
            fission::upload_archive(&services, namespace, file).await.map_err(Fault::infrastructure)
        } else {
            let message = "an archive over 256 KiB needs Fission's storage service, and no Fission is running";
            let hint = "install Fission, or leave files out with `source.exclude`";
            Err(Cause::new(CauseKind::Rejected, message, hint).into())
        }
    }
}

/// This call blocks.
fn pack(mirror: &Mirror, recipe: &Recipe, dependencies: Option<File>, out: File) -> Result<File, Fault> {
    let objects = mirror.open().map_err(Fault::infrastructure)?;
    let root = objects.root(recipe.tree).map_err(Fault::infrastructure)?;
    let (reader, out) = (Reader::new(&root, &objects), BufWriter::with_capacity(WRITE_BUFFER, out));
    let packed = match dependencies {
        Some(dependencies) => archive::pack_with(&reader, recipe, BufReader::new(dependencies), out),
        None => archive::pack(&reader, recipe, out),
    };
    packed.map_err(Fault::infrastructure)?.into_inner().map_err(io::Error::from).map_err(Fault::infrastructure)
}
