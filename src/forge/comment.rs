//! Reading a pull request's comments, and keeping our own single one up to date.

use jiff::Timestamp;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{Error, Repo, error::found};
use model::platform::ForgeKind;

/// The size limit for a comment's text. GitHub refuses more than 65,536 characters.
pub const MAX_COMMENT_BYTES: usize = 60_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct CommentId(pub i64);

/// What is sent to create or edit a comment.
#[derive(Serialize)]
struct CommentBody {
    body: String,
}

#[derive(Clone, Deserialize)]
pub(super) struct Comment {
    pub id: CommentId,
    #[serde(default)]
    pub body: String,
    /// Missing when the account has been deleted.
    #[serde(alias = "user")]
    pub author: Option<User>,
    created_at: Option<Timestamp>,
    updated_at: Option<Timestamp>,
}

impl Comment {
    /// Only an unedited comment is known to be its author's words, since forges do not say who edited one.
    pub(super) fn is_unedited(&self) -> bool {
        self.created_at.is_some() && self.created_at == self.updated_at
    }
}

#[derive(Clone, PartialEq, Deserialize)]
pub(super) struct User {
    pub id: i64,
    /// GitLab sends `username`, GitHub `login`, and Gitea both.
    login: Option<String>,
    username: Option<String>,
}

impl User {
    pub(super) fn login(&self) -> &str {
        self.login.as_deref().or(self.username.as_deref()).unwrap_or_default()
    }
}

impl Repo {
    /// Makes `text` the content of our comment called `name`, creating it only if there is none.
    ///
    /// `known` is what an earlier call returned, and saves the search. Safe to repeat after any failure.
    pub async fn put_comment(
        &self,
        number: u32,
        name: &str,
        text: &str,
        known: Option<CommentId>,
    ) -> Result<CommentId, Error> {
        let marker = format!("<!-- {name} -->");
        let body = CommentBody { body: format!("{marker}\n{text}") };
        if let Some(id) = known
            && found(self.edit_comment(number, id, &body).await)?.is_some()
        {
            return Ok(id);
        }
        match self.own_comment(number, &marker).await? {
            Some(id) => self.edit_comment(number, id, &body).await.map(|()| id),
            None => Ok(self.write(Method::POST, self.comments_url(number), &body).await?.json::<Comment>()?.id),
        }
    }

    /// The pull request's comments, oldest first.
    pub(super) async fn comments(&self, number: u32) -> Result<Vec<Comment>, Error> {
        let mut comments = self.list::<Comment>(self.comments_url(number)).await?;
        comments.sort_by_key(|comment| comment.id.0);
        Ok(comments)
    }

    /// Finds our comment by its marker. Anyone can paste the marker, so its author must be our account as well.
    async fn own_comment(&self, number: u32, marker: &str) -> Result<Option<CommentId>, Error> {
        let mut marked = self.comments(number).await?;
        marked.retain(|comment| comment.body.starts_with(marker));
        if marked.is_empty() {
            return Ok(None);
        }
        let us = match &self.session.config.app {
            Some(app) => self.app_login(app).await?,
            None => self.get::<User>(self.api_url(&["user"])).await?.login().to_owned(),
        };
        let ours = marked.iter().find(|comment| comment.author.as_ref().is_some_and(|author| author.login() == us));
        Ok(ours.map(|comment| comment.id))
    }

    async fn edit_comment(&self, number: u32, id: CommentId, body: &CommentBody) -> Result<(), Error> {
        let id = id.0.to_string();
        let url = match self.kind() {
            ForgeKind::Gitlab => self.url(&["merge_requests", &number.to_string(), "notes", &id]),
            ForgeKind::Github | ForgeKind::Gitea => self.url(&["issues", "comments", &id]),
        };
        self.update(url, body).await.map(drop)
    }

    fn comments_url(&self, number: u32) -> Url {
        match self.kind() {
            ForgeKind::Gitlab => self.url(&["merge_requests", &number.to_string(), "notes"]),
            ForgeKind::Github | ForgeKind::Gitea => self.url(&["issues", &number.to_string(), "comments"]),
        }
    }
}
