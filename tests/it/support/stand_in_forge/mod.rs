//! Stand-ins for the forges that cannot run in a test: GitHub, GitLab and Forgejo.
//!
//! Each serves one repository, and refuses what the real one is documented to refuse.

mod github;
mod gitlab;
mod schema;

use std::{
    collections::{BTreeMap, VecDeque},
    path::PathBuf,
    sync::Arc,
};

use axum::{
    Json, Router,
    body::Bytes,
    extract::State,
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use fission_gitops::forge::{Forges, Repo};
use model::platform::{self, ForgeKind};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

pub const TOKEN: &str = "stand-in-token";
pub const WEBHOOK_SECRET: &str = "stand-in-secret";
pub const APP_ID: u64 = 4711;

/// The accounts. Each has the rights that its name suggests, and its position is its id.
const USERS: [&str; 5] = ["gitops-bot", "gitops-app[bot]", "maintainer", "reader", "outsider"];

/// A file of published payloads and API descriptions, if `FORGE_DATA` names their folder.
pub fn forge_data(file: &str) -> Option<Vec<u8>> {
    let path = PathBuf::from(std::env::var_os("FORGE_DATA")?).join(file);
    Some(std::fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display())))
}

pub struct StandIn {
    pub config: platform::Forge,
    world: Arc<Mutex<World>>,
    files: tempfile::TempDir,
    _server: AbortOnDropHandle<()>,
}

#[derive(Default)]
pub struct World {
    /// In the forge's own shape, as are the other lists.
    pub pulls: Vec<Value>,
    /// Open, but missed by the listing, as happens when pages shift.
    pub unlisted_pulls: Vec<Value>,
    pub comments: Vec<Value>,
    pub statuses: Vec<Value>,
    pub check_runs: Vec<Value>,
    pub hooks: Vec<Value>,
    /// The installation tokens in force.
    pub issued_tokens: Vec<String>,
    /// What the next requests get in place of their answers; `None` lets one through.
    pub faults: VecDeque<Option<Response>>,
    /// The status of each answer so far.
    pub answers: Vec<u16>,
    app_public_key: Vec<u8>,
    last_id: u64,
}

struct Call {
    kind: ForgeKind,
    method: Method,
    query: BTreeMap<String, String>,
    headers: HeaderMap,
    body: Value,
}

impl StandIn {
    pub async fn start(kind: ForgeKind) -> Self {
        fission_gitops::tls::install();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let files = tempfile::tempdir().unwrap();
        let write = |name: &str, secret: &str| {
            std::fs::write(files.path().join(name), format!("\u{feff}{secret}\r\n")).unwrap();
            Some(files.path().join(name))
        };
        let config = platform::Forge {
            kind,
            url: format!("http://{}", listener.local_addr().unwrap()).parse().unwrap(),
            api_url: None,
            token_file: write("token", TOKEN),
            webhook_secret_file: write("hook", WEBHOOK_SECRET),
            app: None,
            status_name: None,
        };
        let world = Arc::new(Mutex::new(World::default()));
        let router = Router::new().fallback(answer).with_state((kind, world.clone()));
        let server = tokio::spawn(async { axum::serve(listener, router).await.unwrap() });
        Self { config, world, files, _server: AbortOnDropHandle::new(server) }
    }

    pub async fn github_app() -> Self {
        let mut forge = Self::start(ForgeKind::Github).await;
        let private_key_file = forge.files.path().join("app.pem");
        forge.world().app_public_key = github::generate_key(&private_key_file);
        forge.config.token_file = None;
        forge.config.app = Some(platform::GithubApp { id: APP_ID, private_key_file });
        forge
    }

    pub fn url(&self) -> platform::RepoUrl {
        let name = if self.config.kind == ForgeKind::Gitlab { "acme/team/functions" } else { "acme/functions" };
        format!("{}{name}.git", self.config.url).parse().unwrap()
    }

    pub fn repo(&self) -> Repo {
        Forges::default().repo(&self.config, &self.url()).unwrap()
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock()
    }

    /// Opens a pull request against `main`, whose head is [`commit`] of its number.
    pub fn open_pull(&self, number: u32, from_fork: bool) {
        let (sha, source) = (commit(number), if from_fork { 2 } else { 1 });
        self.world().pulls.push(match self.config.kind {
            ForgeKind::Gitlab => json!({
                "id": 9000 + number, "iid": number, "state": "opened", "sha": sha, "source_branch": "topic",
                "target_branch": "main", "source_project_id": source, "target_project_id": 1,
            }),
            ForgeKind::Github | ForgeKind::Gitea => json!({
                "number": number, "state": "open",
                "head": {"ref": "topic", "label": "acme:topic", "sha": sha, "repo": {"id": source, "fork": true}},
                "base": {"ref": "main", "label": "acme:main", "sha": commit(0), "repo": {"id": 1}},
            }),
        });
    }

    pub fn comment_as(&self, login: &str, body: &str) {
        self.world().add_comment(self.config.kind, login, body);
    }
}

pub fn commit(number: u32) -> model::names::CommitId {
    format!("{number:040x}").parse().unwrap()
}

async fn answer(
    State((kind, world)): State<(ForgeKind, Arc<Mutex<World>>)>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let query = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
    let call = Call { kind, method, query, headers, body: serde_json::from_slice(&body).unwrap_or_default() };
    let root = match kind {
        ForgeKind::Github => "/api/v3/",
        ForgeKind::Gitlab => "/api/v4/",
        ForgeKind::Gitea => "/api/v1/",
    };
    let path: Vec<_> = uri.path().strip_prefix(root).unwrap_or_default().split('/').collect();
    let mut world = world.lock();
    let response = world.faults.pop_front().flatten().unwrap_or_else(|| match schema::check(&call, &path) {
        Err(violation) => refuse(422, &violation),
        Ok(()) if kind == ForgeKind::Gitlab => gitlab::answer(&mut world, &call, &path),
        Ok(()) => github::answer(&mut world, &call, &path),
    });
    world.answers.push(response.status().as_u16());
    response
}

impl World {
    fn add_comment(&mut self, kind: ForgeKind, login: &str, body: &str) -> Value {
        self.last_id += 1;
        let key = if kind == ForgeKind::Gitlab { "author" } else { "user" };
        let (author, at) = (user(kind, login), "2027-01-01T00:00:00Z");
        self.comments.push(json!({"id": self.last_id, "body": body, key: author, "created_at": at, "updated_at": at}));
        self.comments.last().unwrap().clone()
    }

    fn add_hook(&mut self, mut hook: Value) -> Response {
        self.last_id += 1;
        hook["id"] = self.last_id.into();
        append(&mut self.hooks, hook)
    }

    fn pull(&self, key: &str, number: &str) -> Response {
        let pull = self.pulls.iter().chain(&self.unlisted_pulls).find(|pull| pull[key].as_u64() == number.parse().ok());
        pull.map_or_else(|| refuse(404, "Not Found"), |pull| Json(pull).into_response())
    }
}

impl Call {
    fn token(&self) -> &str {
        self.headers.get("authorization").and_then(|value| value.to_str().ok()?.strip_prefix("Bearer ")).unwrap_or("")
    }

    fn text(&self, key: &str) -> &str {
        self.body[key].as_str().unwrap_or_default()
    }

    /// The page of `items` that was asked for. Its `Link` names a host that must never be called.
    fn page(&self, items: &[Value]) -> Response {
        let (size_key, most) = if self.kind == ForgeKind::Gitea { ("limit", 50) } else { ("per_page", 100) };
        let number = |key: &str, default: usize| self.query.get(key).map_or(default, |text| text.parse().unwrap());
        let (size, page) = (number(size_key, 20).min(most), number("page", 1));
        let shown = json!(items.iter().skip(size * (page - 1)).take(size).collect::<Vec<_>>());
        let etag = format!("W/\"{}\"", model::digest::Digest::of_bytes(shown.to_string().as_bytes()));
        if self.headers.get("if-none-match").is_some_and(|known| *known == etag) {
            return StatusCode::NOT_MODIFIED.into_response();
        }
        let next = (items.len() > size * page).then_some([("link", r#"<http://127.0.0.1:1/next>; rel="next""#)]);
        ([("etag", etag)], next, Json(shown)).into_response()
    }
}

fn user(kind: ForgeKind, login: &str) -> Value {
    let key = if kind == ForgeKind::Gitlab { "username" } else { "login" };
    json!({"id": USERS.iter().position(|user| *user == login).unwrap(), key: login})
}

fn append(list: &mut Vec<Value>, item: Value) -> Response {
    list.push(item.clone());
    (StatusCode::CREATED, Json(item)).into_response()
}

fn edit(list: &mut [Value], id: &str, changes: &Value) -> Response {
    let Some(item) = list.iter_mut().find(|item| item["id"].as_u64() == id.parse().ok()) else {
        return refuse(404, "Not Found");
    };
    item.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    Json(item).into_response()
}

pub fn refuse(status: u16, message: &str) -> Response {
    (StatusCode::from_u16(status).unwrap(), Json(json!({"message": message}))).into_response()
}

/// The digest that GitHub and Gitea send with a delivery.
pub fn sign(secret: &str, body: &[u8]) -> String {
    hex::encode(ring::hmac::sign(&ring::hmac::Key::new(ring::hmac::HMAC_SHA256, secret.as_bytes()), body))
}
