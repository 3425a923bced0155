//! Parses the README, the pages of `docs` and the `--help` texts.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use trident_tests::{succeed, trident};

/// Any other code block is taken for shell, so a missing language hides no command.
const NOT_SHELL: [&str; 8] = ["ini", "json", "promql", "rust", "sql", "text", "toml", "yaml"];

pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

#[derive(Default)]
pub struct Page {
    /// The page's path in the checkout, or the command that printed it.
    pub name: String,
    /// Each code block's language and text.
    blocks: Vec<(String, String)>,
    pub links: Vec<String>,
    pub anchors: Vec<String>,
}

impl Page {
    /// All the pages, with the README first.
    pub fn all() -> Vec<Self> {
        let files = fs::read_dir(checkout().join("docs")).unwrap();
        let names = files.map(|file| format!("docs/{}", file.unwrap().file_name().display()));
        let is_page = |name: &String| Path::new(name).extension().is_some_and(|end| end == "md");
        let mut names: Vec<_> = names.filter(is_page).collect();
        names.sort();
        let top = ["README.md", "CONTRIBUTING.md"].into_iter();
        top.chain(names.iter().map(String::as_str)).map(Self::read).collect()
    }

    pub fn read(name: &str) -> Self {
        let markdown = fs::read_to_string(checkout().join(name)).unwrap();
        let mut page = Self { name: name.to_owned(), ..Self::default() };
        let (mut language, mut text) = (String::new(), String::new());
        for event in Parser::new_ext(&markdown, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Start(Tag::CodeBlock(kind)) => {
                    text.clear();
                    language = match kind {
                        CodeBlockKind::Fenced(language) => language.into_string(),
                        CodeBlockKind::Indented => String::new(),
                    };
                }
                Event::Text(part) | Event::Code(part) => text.push_str(&part),
                Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&text)),
                Event::End(TagEnd::CodeBlock) => page.blocks.push((language.clone(), text.clone())),
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string());
                }
                _ => {}
            }
        }
        page
    }

    /// The examples in `--help`, and in the help of each subcommand that it lists.
    pub fn helps() -> Vec<Self> {
        let help = |task: &str| {
            let name = format!("{task} --help");
            let text = succeed(&mut trident(&name));
            let examples = text.split("\n\n").nth(1).unwrap().strip_prefix("Examples:\n");
            let examples = examples.unwrap_or_else(|| panic!("{name} opens with no examples"));
            (Self { name, blocks: vec![("sh".into(), examples.into())], ..Self::default() }, text)
        };
        let (main, text) = help("");
        let listed = text.split("\n\n").find_map(|part| part.strip_prefix("Subcommands:\n"));
        let tasks = listed.unwrap().lines().filter_map(|line| line.split_whitespace().next());
        tasks.filter(|&task| task != "help").map(|task| help(task).0).chain([main]).collect()
    }

    pub fn folder(&self) -> PathBuf {
        checkout().join(&self.name).parent().unwrap().to_owned()
    }

    pub fn blocks(&self, wanted: &str) -> Vec<&str> {
        let blocks = self.blocks.iter().filter(|(language, _)| language == wanted);
        blocks.map(|(_, text)| text.as_str()).collect()
    }

    /// The page's shell commands in order, without comments. In a `console` block a command follows
    /// a prompt.
    pub fn commands(&self) -> Vec<String> {
        let mut commands: Vec<String> = Vec::new();
        for (language, text) in &self.blocks {
            if NOT_SHELL.contains(&language.as_str()) {
                continue;
            }
            let prompt = if language == "console" { "$ " } else { "" };
            for line in text.lines() {
                if let Some(open) = commands.last_mut().filter(|last| is_unfinished(last)) {
                    open.extend(["\n", line]);
                } else if let Some(line) = line.strip_prefix(prompt) {
                    let command = line.split(" # ").next().unwrap().trim();
                    commands.extend((!command.is_empty()).then(|| command.to_owned()));
                }
            }
        }
        commands
    }
}

fn is_unfinished(command: &str) -> bool {
    command.ends_with('\\') || command.matches('"').count() % 2 == 1
}

/// A heading's anchor, as GitHub spells it.
fn anchor(heading: &str) -> String {
    let mut anchor = heading.to_lowercase().replace(' ', "-");
    anchor.retain(|letter| letter.is_alphanumeric() || "-_".contains(letter));
    anchor
}
