//! What the tests need to know of a page of Markdown.

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use crate::shell::ROOT;

const DATABASES: [&str; 3] = ["postgres", "mysql", "sqlite"];

#[derive(Default)]
pub struct Page {
    /// From the root of the repository.
    pub path: String,
    pub blocks: Vec<Block>,
    pub spans: Vec<Span>,
    pub links: Vec<String>,
    /// Of its headings, as GitHub makes them.
    pub anchors: Vec<String>,
}

#[derive(Clone)]
pub struct Block {
    /// Its file and line.
    pub place: String,
    /// The heading above it.
    pub section: String,
    /// Those after its opening fence.
    pub words: Vec<String>,
    pub text: String,
}

/// Code within a line.
pub struct Span {
    pub section: String,
    pub text: String,
    /// It is in the first cell of a table's row.
    pub leads_row: bool,
}

impl Page {
    pub fn read(path: &str) -> Self {
        let source = std::fs::read_to_string(format!("{ROOT}/{path}")).unwrap();
        let mut page = Self { path: path.into(), ..Self::default() };
        let (mut section, mut text, mut words, mut leads_row) = (String::new(), String::new(), Vec::new(), false);
        for (event, range) in Parser::new_ext(&source, Options::ENABLE_TABLES).into_offset_iter() {
            match event {
                Event::Start(Tag::Heading { .. } | Tag::CodeBlock(CodeBlockKind::Indented)) => text.clear(),
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(fence))) => {
                    (text, words) = (String::new(), fence.split_whitespace().map(String::from).collect());
                }
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string())
                }
                Event::Start(Tag::TableRow) => leads_row = true,
                Event::End(TagEnd::TableCell) => leads_row = false,
                Event::Text(more) => text.push_str(&more),
                Event::Code(code) => {
                    text.push_str(&code);
                    page.spans.push(Span { section: section.clone(), text: code.into_string(), leads_row });
                }
                Event::End(TagEnd::Heading(_)) => {
                    section = text.clone();
                    let kept = section.replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "");
                    page.anchors.push(kept.to_lowercase().replace(' ', "-"));
                }
                Event::End(TagEnd::CodeBlock) => page.blocks.push(Block {
                    place: format!("{path}:{}", source[..range.start].lines().count() + 1),
                    section: section.clone(),
                    words: std::mem::take(&mut words),
                    text: text.clone(),
                }),
                _ => {}
            }
        }
        page
    }

    /// Without its directory and `.md`.
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap().trim_end_matches(".md")
    }

    /// Those that its name or its blocks name, or else PostgreSQL. None if it has no blocks.
    pub fn databases(&self) -> Vec<&'static str> {
        let is_named = |it: &&str| *it == self.name() || self.blocks.iter().any(|block| block.database() == Some(it));
        let named: Vec<_> = DATABASES.into_iter().filter(is_named).collect();
        match (&self.blocks[..], &named[..]) {
            ([], _) => Vec::new(),
            (_, []) => vec!["postgres"],
            _ => named,
        }
    }
}

impl Block {
    pub fn database(&self) -> Option<&str> {
        self.words.iter().map(String::as_str).find(|word| DATABASES.contains(word))
    }
}
