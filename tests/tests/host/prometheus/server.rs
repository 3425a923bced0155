//! Debian's Prometheus on the loopback interface, and the dashboard's queries.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde_json::{Value, json};
use tempfile::NamedTempFile;
use trident_tests::{Folder, Process, source};

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub const TOKEN: &str = "a-token-for-these-tests";

/// A file for `--listen-token`.
pub fn token_file() -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, format!("{TOKEN}\n")).unwrap();
    file
}

/// The status and the body, for a client with the token.
pub fn get(port: u16, path: &str) -> io::Result<(u16, String)> {
    get_with(port, path, Some(&format!("Bearer {TOKEN}")))
}

pub fn get_with(port: u16, path: &str, authorization: Option<&str>) -> io::Result<(u16, String)> {
    let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", port))?, String::new());
    let header = authorization.map(|text| format!("Authorization: {text}\r\n")).unwrap_or_default();
    stream.write_all(format!("GET {path} HTTP/1.0\r\n{header}\r\n").as_bytes())?;
    stream.read_to_string(&mut answer)?;
    let (head, body) = answer.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok((head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned()))
}

pub fn shipped(name: &str) -> PathBuf {
    source("../dist/prometheus").join(name)
}

/// The folder of `prometheus` and `promtool`.
pub fn programs() -> Option<PathBuf> {
    env::var_os("TRIDENT_PROMETHEUS").map(PathBuf::from)
}

/// The dashboard's queries, by the panel's title and the query's letter, such as `CPUs B`.
pub fn dashboard() -> BTreeMap<String, String> {
    let all: Value = serde_json::from_slice(&fs::read(shipped("dashboard.json")).unwrap()).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let mut queries = BTreeMap::new();
    for panel in all["panels"].as_array().unwrap() {
        for target in panel["targets"].as_array().into_iter().flatten() {
            let name = format!("{} {}", text(&panel["title"]), text(&target["refId"]));
            assert!(queries.insert(name, text(&target["expr"])).is_none(), "{panel}");
        }
    }
    queries
}

/// The query with its variables filled in, as Grafana would send it.
pub fn filled(query: &str, instance: &str, user: &str) -> String {
    query.replace("$instance", instance).replace("$user", user).replace("$__rate_interval", "5m")
}

pub struct Prometheus {
    port: u16,
    _process: Process,
    _folder: Folder,
}

impl Prometheus {
    /// Starts a server that scrapes each port, as an instance with the given name.
    pub fn start(programs: &Path, targets: &[(&str, u16)]) -> Self {
        let (folder, port) = (Folder::new(), free_port());
        let target = |(name, port): &(&str, u16)| json!({"targets": [format!("127.0.0.1:{port}")], "labels": {"instance": name}});
        let targets: Vec<_> = targets.iter().map(target).collect();
        let config = json!({
            "global": {"scrape_interval": "200ms", "evaluation_interval": "200ms"},
            "rule_files": [shipped("rules.yml")],
            "scrape_configs": [
                {"job_name": "trident", "authorization": {"credentials_file": "token"}, "static_configs": targets}
            ],
        });
        folder.write("token", format!("{TOKEN}\n"));
        folder.write("prometheus.yml", config.to_string());
        let mut command = Command::new(programs.join("prometheus"));
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        command.arg(format!("--web.listen-address=127.0.0.1:{port}")).current_dir(&folder);
        let process = Process::spawn(&mut command);
        process.wait_for("readiness", || get(port, "/-/ready").is_ok_and(|got| got.0 == 200));
        Self { port, _process: process, _folder: folder }
    }

    /// Each series' labels and value.
    pub fn ask(&self, query: &str) -> Vec<(Value, f64)> {
        let mut path = "/api/v1/query?query=".to_owned();
        query.bytes().for_each(|byte| write!(path, "%{byte:02X}").unwrap());
        let (status, body) = get(self.port, &path).unwrap();
        assert_eq!(status, 200, "{query}: {body}");
        let answer: Value = serde_json::from_str(&body).unwrap();
        let series = |one: &Value| {
            (one["metric"].clone(), one["value"][1].as_str().unwrap().parse().unwrap())
        };
        answer["data"]["result"].as_array().unwrap().iter().map(series).collect()
    }
}
