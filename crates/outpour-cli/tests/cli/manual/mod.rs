//! The manual is true: its blocks work, its links lead somewhere, and its reference is that of the binary.
//!
//! Each page is followed from the top in a directory of its own, after its part of `stage.md`. The words after a block's
//! opening fence say how it is checked, and a block with any other words fails the test.
//!
//! | words | the block |
//! |---|---|
//! | `sh` | is run, a command at a time. One that doesn't end, such as `outpour run`, goes on beside the rest of the page |
//! | `console` | the same for its `$` lines, which must print the other lines, but for ids and times |
//! | `sql` | goes to the database's own client, with an id for each parameter |
//! | `toml`, `json`, `yaml prometheus` | is parsed by the program that it is for |
//! | `toml cargo` | may name only features that the library has |
//! | `text` | is a database's URL, and is parsed |
//! | `file=NAME`, after the language | is also saved, for the commands below it |
//! | `from=PATH`, after the language | is an excerpt of a program that another test runs |
//! | `postgres`, `mysql` or `sqlite`, after the language | is for that database alone. A page is followed once for each that it names |

mod page;
mod reader;
mod reference;

use std::{panic::AssertUnwindSafe, path::Path};

use futures_util::{FutureExt, StreamExt, stream};
use page::Page;
use reader::Reader;

use crate::shell::ROOT;

/// The README and the pages under `docs/`.
fn manual() -> Vec<Page> {
    let names = std::fs::read_dir(format!("{ROOT}/docs")).unwrap().map(|entry| entry.unwrap().file_name());
    let paths = names.map(|name| format!("docs/{}", name.display())).filter(|path| path.ends_with(".md"));
    paths.chain(["README.md".into()]).map(|path| Page::read(&path)).collect()
}

#[tokio::test]
async fn every_block_works_when_its_page_is_followed() {
    let (pages, stage) = (manual(), &Page::read("crates/outpour-cli/tests/cli/manual/stage.md"));
    let visits = pages.iter().flat_map(|page| page.databases().into_iter().map(move |database| (page, database)));
    let follow = |(page, database): (&Page, &'static str)| {
        let is_staged = |block: &&page::Block| block.section.split(' ').any(|name| name == page.name());
        let blocks: Vec<_> = stage.blocks.iter().filter(is_staged).chain(&page.blocks).cloned().collect();
        async move {
            let mut reader = Reader::on(database).await;
            for block in blocks.iter().filter(|block| block.database().is_none_or(|only| only == database)) {
                reader.follow(block).await;
            }
            reader.leave().await;
        }
    };
    // So that one run shows every page that is wrong.
    let followed = stream::iter(visits).map(|visit| AssertUnwindSafe(follow(visit)).catch_unwind());
    let outcomes: Vec<_> = followed.buffer_unordered(4).collect().await;
    assert!(!outcomes.is_empty() && outcomes.iter().all(Result::is_ok), "see above for each page that fails");
}

#[test]
fn every_link_leads_somewhere_and_the_readme_leads_to_every_page() {
    let others = ["ARCHITECTURE.md", "CHANGELOG.md", "examples/tickets/README.md"].map(Page::read);
    let mut broken = Vec::new();
    for page in manual().iter().chain(&others) {
        for link in page.links.iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target =
                if file.is_empty() { page.path.clone().into() } else { Path::new(&page.path).with_file_name(file) };
            let has_anchor = || Page::read(target.to_str().unwrap()).anchors.iter().any(|it| it == anchor);
            if !Path::new(ROOT).join(&target).exists() || !(anchor.is_empty() || has_anchor()) {
                broken.push(format!("{}: {link}", page.path));
            }
        }
    }
    let readme = Page::read("README.md");
    let unlisted = manual().into_iter().filter(|page| page.path != readme.path && !readme.links.contains(&page.path));
    broken.extend(unlisted.map(|page| format!("README.md lacks {}", page.path)));
    assert!(broken.is_empty(), "{broken:#?}");
}
