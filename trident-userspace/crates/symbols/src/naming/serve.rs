//! The child process, which answers requests on its standard input until that is closed.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::Result;
use indexmap::IndexMap;

use super::confine::confine;
use super::protocol::{Channel, Detail, FileSystem, PackedFrames, Reply, Request};
use crate::source::Module;

/// The limits on the cache between requests. The most recently used binary may take more bytes.
const MAX_CACHED_BYTES: usize = 256 << 20;
const MAX_CACHED_BINARIES: usize = 1024;

pub fn serve() -> Result<u8> {
    sys::close_inherited();
    let socket = io::stdin().as_fd().try_clone_to_owned()?.into();
    let mut server =
        Server { channel: Channel { socket, deadline: None }, cached: IndexMap::new() };
    sys::map_large_blocks();
    let confined = confine().map_err(|error| format!("{error:#}"));
    server.channel.send(&Reply::Started(confined.clone()), None)?;
    confined.map_err(anyhow::Error::msg)?;
    while let Ok((request, file)) = server.channel.receive_with_file() {
        match (request, file) {
            (Request::Name { id, path, detail, offsets }, Some(file)) => {
                let named = server.name(id, &file, path.as_ref(), detail, &offsets);
                server.channel.send(&Reply::Named(named), None)?;
            }
            (Request::Forget(id), _) => drop(server.cached.shift_remove(&id)),
            _ => break,
        }
        server.evict();
    }
    Ok(0)
}

struct Server {
    channel: Channel,
    /// From the least to the most recently used.
    cached: IndexMap<u64, Module>,
}

impl Server {
    fn name(
        &mut self,
        id: u64,
        file: &File,
        path: &Path,
        detail: Detail,
        offsets: &[u64],
    ) -> Result<PackedFrames, String> {
        let mut open = |file_system: FileSystem, path: &Path| {
            self.channel.send(&Reply::Open(file_system, path.into()), None).ok()?;
            self.channel.receive_with_file::<Request>().ok()?.1
        };
        let cached = self.cached.shift_remove(&id);
        let mut module = cached.map_or_else(|| Module::load(file, path, detail, &mut open), Ok)?;
        let named = PackedFrames::pack(offsets.iter().map(|offset| module.name(*offset)));
        if module.cached_bytes() > MAX_CACHED_BYTES {
            module.clear_caches();
        }
        self.cached.insert(id, module);
        Ok(named)
    }

    fn evict(&mut self) {
        let mut bytes: usize = self.cached.values().rev().skip(1).map(Module::bytes).sum();
        while bytes > MAX_CACHED_BYTES || self.cached.len() > MAX_CACHED_BINARIES {
            bytes -= self.cached.shift_remove_index(0).map_or(bytes, |(_, oldest)| oldest.bytes());
        }
    }
}

#[test]
#[ignore = "not a test: the tests of the namer run it as their child"]
fn as_the_child_of_a_test() {
    if std::env::args().next().is_some_and(|name| name == "trident-bpf") {
        std::process::exit(serve().map_or(1, i32::from));
    }
}
