//! What a pod's containers have printed.

use std::{path::Path, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

pub struct Log {
    /// The pod's directory, which its processes print in paths where a container would print nothing.
    root: String,
    lines: Mutex<Vec<Line>>,
}

struct Line {
    container: String,
    at: Timestamp,
    text: String,
}

/// The options of the kubelet's log endpoint.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LogQuery {
    tail_lines: Option<usize>,
    limit_bytes: Option<usize>,
    since_time: Option<Timestamp>,
    #[serde(default)]
    timestamps: bool,
}

impl Log {
    pub fn new(root: &Path) -> Arc<Self> {
        Arc::new(Self { root: root.display().to_string(), lines: Mutex::default() })
    }

    /// Returns the line as it was logged.
    pub fn add(&self, container: &str, line: &str) -> String {
        let text = line.replace(&self.root, "") + "\n";
        self.lines.lock().push(Line { container: container.to_owned(), at: Timestamp::now(), text: text.clone() });
        text
    }

    /// Logs `output` until it is closed, and returns all of it.
    pub async fn follow(self: Arc<Self>, container: String, output: impl AsyncRead + Unpin) -> String {
        let (mut lines, mut whole) = (BufReader::new(output).split(b'\n'), String::new());
        while let Ok(Some(line)) = lines.next_segment().await {
            whole += &self.add(&container, &String::from_utf8_lossy(&line));
        }
        whole
    }

    pub fn read(&self, container: &str, query: &LogQuery) -> Vec<u8> {
        let lines = self.lines.lock();
        let own: Vec<_> = lines.iter().filter(|line| line.container == container).collect();
        let tail = &own[query.tail_lines.map_or(0, |count| own.len().saturating_sub(count))..];
        let mut page = String::new();
        for line in tail.iter().filter(|line| Some(line.at) >= query.since_time) {
            if query.timestamps {
                page += &format!("{:.9} ", line.at);
            }
            page += &line.text;
        }
        let mut page = page.into_bytes();
        page.truncate(query.limit_bytes.unwrap_or(usize::MAX));
        page
    }
}
