//! The flags that the commands with a cluster share, and starting the services from them.

use std::{path::PathBuf, sync::Arc};

use tokio::signal::unix::{SignalKind, signal};

use super::{Error, Exit, output};
use crate::{
    cluster::Api,
    git::Mirror,
    store::{self, Store},
    sync::{ConfigSource, GitConfig, Mode, Options, Running, StateDir, load_file},
};
use model::{
    names::{ClusterName, Namespace, RepoPath, TenantName},
    platform::{Branch, Platform, RepoUrl, Ssh, Tenant},
    text::suggest,
};

#[derive(clap::Args)]
pub struct Home {
    /// Our own namespace, for the records and the Lease
    #[arg(long, env = "FISSION_GITOPS_NAMESPACE", default_value = "fission-gitops")]
    pub namespace: Namespace,
}

#[derive(clap::Args)]
pub struct State {
    /// Where to keep the mirrors and SQLite [default: ~/.local/state/fission-gitops]
    #[arg(long, env = "FISSION_GITOPS_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// A PostgreSQL URL, in place of SQLite
    #[arg(long, env = "FISSION_GITOPS_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    database_url: Option<String>,
}

#[derive(clap::Args)]
pub struct Config {
    /// The platform file; with --config-repo, its path in that repo
    #[arg(long, env = "FISSION_GITOPS_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Take only the tenants and stages that name this cluster [default: those that name none]
    #[arg(long, env = "FISSION_GITOPS_CLUSTER", value_name = "NAME")]
    cluster: Option<ClusterName>,
    /// The admins' git repo, if the platform file lives in one
    #[arg(long, value_name = "URL", requires = "config")]
    config_repo: Option<RepoUrl>,
    /// The branch of that repo
    #[arg(long, value_name = "BRANCH", default_value = "main")]
    config_branch: Branch,
    /// A file with the token for that repo
    #[arg(long, value_name = "FILE", requires = "config_repo")]
    config_token_file: Option<PathBuf>,
    /// An SSH key for that repo
    #[arg(long, value_name = "FILE", requires_all = ["config_repo", "config_known_hosts"])]
    config_ssh_key: Option<PathBuf>,
    /// The host keys of that repo's server
    #[arg(long, value_name = "FILE", requires = "config_ssh_key")]
    config_known_hosts: Option<PathBuf>,
}

/// One repo, or the tenants of a platform file.
#[derive(clap::Args)]
pub struct Scope {
    /// A git URL or a local repo, to deploy as --tenant with every default
    #[arg(requires = "tenant", required_unless_present = "config")]
    repo: Option<RepoUrl>,
    /// The tenant; with --config, only this one
    #[arg(long)]
    tenant: Option<TenantName>,
    /// The branch of REPO [default: main]
    #[arg(long, requires = "repo")]
    branch: Option<Branch>,
    /// The folder in REPO to look in
    #[arg(long, requires = "repo")]
    path: Option<RepoPath>,
    #[command(flatten)]
    config: Config,
}

impl State {
    /// In a folder of its own, for commands that keep nothing.
    pub fn within(folder: &std::path::Path) -> Self {
        Self { state_dir: Some(folder.to_owned()), database_url: None }
    }

    pub fn open_dir(&self) -> Result<StateDir, Error> {
        let usual = || {
            std::env::var_os("XDG_STATE_HOME")
                .map(PathBuf::from)
                .or_else(|| Some(std::env::home_dir()?.join(".local/state")))
        };
        let path = self.state_dir.clone().unwrap_or_else(|| usual().unwrap_or_default().join("fission-gitops"));
        StateDir::open(&path).map_err(|error| {
            Error::new(Exit::Failed, format!("cannot use the state directory {}: {error}", path.display()))
                .hint("name another with --state-dir")
        })
    }

    pub async fn start(
        &self,
        mode: Mode,
        home: Home,
        state_dir: StateDir,
        config: ConfigSource,
    ) -> Result<Running, Error> {
        let platform = tokio::task::block_in_place(|| config.load())?;
        let url = self.database_url.clone().unwrap_or_else(|| Store::sqlite_url(&state_dir.database()));
        let store = Store::unopened(&url)?;
        let (api, connected) = tokio::join!(Api::connect(), store.connect());
        // A server deploys without its database, and keeps trying to connect.
        if let Err(error) = connected
            && (mode != Mode::Serve || matches!(error, store::Error::Newer))
        {
            return Err(error.into());
        }
        let options =
            Options { mode, api: api?, home: home.namespace, state_dir, store, config: Arc::new(config), platform };
        Ok(Running::start(options).await?)
    }
}

impl Config {
    /// For a command that keeps nothing.
    pub fn load(&self) -> Result<Platform, Error> {
        let scratch = tempfile::tempdir()?;
        let source = self.source(&State::within(scratch.path()).open_dir()?)?;
        Ok(tokio::task::block_in_place(|| source.load())?)
    }

    /// Without `--config`, a platform with no tenants.
    pub fn source(&self, state_dir: &StateDir) -> Result<ConfigSource, Error> {
        let (Some(file), repo) = (&self.config, &self.config_repo) else {
            return Ok(ConfigSource::Fixed(Box::default()));
        };
        let Some(repo) = repo.clone() else { return Ok(ConfigSource::File(file.clone(), self.cluster.clone())) };
        let path = file
            .to_string_lossy()
            .parse()
            .map_err(|error| Error::new(Exit::WrongCall, format!("--config: {error}")))?;
        let ssh = self
            .config_ssh_key
            .clone()
            .zip(self.config_known_hosts.clone())
            .map(|(key_file, known_hosts_file)| Ssh { key_file, known_hosts_file });
        // No tenant's name has an underscore.
        let mirror = Mirror::new(state_dir.mirror("_platform"));
        Ok(ConfigSource::Git(Arc::new(GitConfig {
            repo,
            branch: self.config_branch.clone(),
            path,
            token_file: self.config_token_file.clone(),
            ssh,
            mirror,
            cluster: self.cluster.clone(),
        })))
    }
}

impl Scope {
    pub fn source(self, state_dir: &StateDir) -> Result<ConfigSource, Error> {
        let source = self.config.source(state_dir)?;
        let Some(name) = self.tenant else { return Ok(source) };
        let mut platform = tokio::task::block_in_place(|| source.load())?;
        let mut tenant = tenant(&platform, &name, self.config.config.is_some())?;
        if let Some(repo) = self.repo {
            tenant.repo = repo.relative_to(&std::env::current_dir()?);
        }
        tenant.branch = self.branch.unwrap_or(tenant.branch);
        tenant.path = self.path.unwrap_or(tenant.path);
        platform.tenants = [(name, Arc::new(tenant))].into();
        Ok(ConfigSource::Fixed(Box::new(platform)))
    }
}

/// The platform in `file`, or with no file one that has every default.
pub fn platform(file: Option<&PathBuf>) -> Result<Platform, Error> {
    Ok(file.map(|file| load_file(file)).transpose()?.unwrap_or_default())
}

/// The tenant as the platform file has it, or with every default if there is no file.
pub fn tenant(platform: &Platform, name: &TenantName, has_file: bool) -> Result<Tenant, Error> {
    match platform.tenants.get(name) {
        Some(tenant) => Ok(Tenant::clone(tenant)),
        None if has_file => {
            let hint = suggest(name.as_str(), platform.tenants.keys().map(TenantName::as_str));
            Err(Error::new(Exit::WrongCall, format!("the platform file has no tenant `{name}` for this cluster"))
                .hint(hint))
        }
        None => Tenant::alone(name.clone()).map_err(|message| Error::new(Exit::WrongCall, message)),
    }
}

/// Resolves at the first SIGTERM or Ctrl-C. A second one ends the program on the spot.
pub fn interruption() -> std::io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let (first, heard) = tokio::sync::oneshot::channel::<()>();
    tokio::spawn(async move {
        let mut first = Some(first);
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if first.take().is_none() {
                output::note("stopping at once");
                std::process::exit(130);
            }
        }
    });
    Ok(async { drop(heard.await) })
}
