//! Packs an archive that is too large for a plan's step, stores it with Fission, and creates its Package.

use std::{
    fs::File,
    io::{self, BufReader, BufWriter, Read, Seek},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{jobs::JobRunner, tenant::TenantState};
use crate::{
    cluster::object_path,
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
    Cause, CauseKind, Contents, Fault, Observed, Upload,
    api::{PackageSpec, Resource},
    render::archive::{self, Archive},
};

const WRITE_BUFFER: usize = 64 * 1024;

fn too_large(what: String) -> Fault {
    Cause::new(CauseKind::Build, what, "use fewer or smaller dependencies, or a container").into()
}

impl JobRunner {
    pub(super) async fn upload(
        &self,
        Upload { object, package, contents }: Upload,
        tenant: Arc<TenantState>,
        namespace: &Namespace,
    ) -> Result<(), Fault> {
        let permit = self.uploads.clone().acquire_owned().await;
        let dependencies = match contents {
            Contents::Code => None,
            Contents::WithDependencies(built) => Some(self.dependencies(&tenant.name, &built).await?),
            Contents::CopyOf(staged) => {
                let archive = self.copy(&staged, namespace).await?;
                return self.create(&object.key, archive::fill(&object, archive).to_string()).await;
            }
        };
        let out = self.scratch_file()?;
        // Packing goes on if this job is cancelled, so it holds the permit itself.
        let packing = move || (pack(&tenant.mirror, &package.artifact.recipe, dependencies, out), permit);
        let (file, _permit) = tokio::task::spawn_blocking(packing).await.map_err(Fault::infrastructure)?;
        let archive = self.store(file?, namespace).await?;
        self.create(&object.key, archive::fill(&object, archive).to_string()).await
    }

    /// Gives `namespace` its own copy of the archive that a stage's Package runs.
    async fn copy(&self, staged: &Observed, namespace: &Namespace) -> Result<Archive, Fault> {
        let lost = || {
            let message = format!("the archive of {} is gone, or is not the one that ran", staged.key);
            Cause::new(CauseKind::MissingData, message, "change `refresh` in the stage, and merge that")
        };
        let archive = match staged.build_output() {
            Some(_) => self.store(self.download(staged).await?.ok_or_else(lost)?, namespace).await?,
            None => {
                let package = self.writer.api.get::<Resource<PackageSpec>>(&object_path(&staged.key)).await;
                let literal = package.map_err(Fault::infrastructure)?.spec.deployment.and_then(|it| it.literal);
                Archive::Literal(literal.and_then(|text| BASE64_STANDARD.decode(text).ok()).ok_or_else(lost)?)
            }
        };
        if Some(&*archive.sha256()) == staged.checksum() { Ok(archive) } else { Err(lost().into()) }
    }

    fn scratch_file(&self) -> Result<File, Fault> {
        tempfile::tempfile_in(&self.state_dir.path).map_err(Fault::infrastructure)
    }

    /// What the build of a Package of dependencies gave, ready to be packed with code.
    async fn dependencies(&self, tenant: &TenantName, built: &Observed) -> Result<File, Fault> {
        let cache = self.state_dir.dependencies();
        if let Some(file) = cache.open(tenant, built) {
            return Ok(file);
        }
        let Some(downloaded) = self.download(built).await?.map(BufReader::new) else {
            // The next try finds no Package, and builds it again.
            self.writer.delete(built).await.map_err(Fault::infrastructure)?;
            return Err(Cause::infrastructure("Fission has lost the archive of the dependencies").into());
        };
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

    /// The stored archive that `package` runs. `None` if Fission has lost it.
    async fn download(&self, package: &Observed) -> Result<Option<File>, Fault> {
        let Some((namespace, url)) = package.key.namespace.as_ref().zip(package.build_output()) else {
            return Ok(None);
        };
        let services = self.services();
        let download = fission::download_to(&services, namespace, url, self.scratch_file()?, limits::DEPENDENCY_BYTES);
        match download.await.map_err(Fault::infrastructure)? {
            Download::Whole(file) => Ok(Some(file)),
            Download::Missing => Ok(None),
            Download::TooLarge => {
                Err(too_large(format!("what the build gave takes more than {} MiB", limits::DEPENDENCY_BYTES >> 20)))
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
