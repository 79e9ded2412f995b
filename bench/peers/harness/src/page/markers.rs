//! The generated blocks of a page, each between `<!-- begin NAME -->` and `<!-- end NAME -->`.

use std::ops::Range;

use anyhow::{Result, bail, ensure};

pub fn find(page: &str, name: &str) -> Result<Range<usize>> {
    let only = |marker: &str| match page.match_indices(marker).collect::<Vec<_>>()[..] {
        [(position, _)] => Ok(position),
        ref found => bail!("the page must have one {marker}, but has {}", found.len()),
    };
    let begin = format!("<!-- begin {name} -->");
    let block = only(&begin)? + begin.len()..only(&format!("<!-- end {name} -->"))?;
    ensure!(block.start <= block.end, "the block {name} ends before it begins");
    Ok(block)
}

/// Blank lines part `text` from the markers, or Markdown would join them.
pub fn replace(page: &mut String, name: &str, text: &str) -> Result<()> {
    page.replace_range(find(page, name)?, &format!("\n\n{}\n\n", text.trim()));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_block_changes() {
        let other = "<!-- begin ab -->kept<!-- end ab -->";
        let mut page = format!("{other} <!-- begin a -->old<!-- end a --> prose");
        replace(&mut page, "a", "first\n").unwrap();
        replace(&mut page, "a", "new\n").unwrap();
        assert_eq!(page, format!("{other} <!-- begin a -->\n\nnew\n\n<!-- end a --> prose"));
    }

    #[test]
    fn missing_repeated_and_reversed_markers_are_errors() {
        let (begin, end) = ("<!-- begin a -->", "<!-- end a -->");
        for markers in [&[begin][..], &[end], &[begin, begin, end], &[end, begin]] {
            assert!(find(&markers.concat(), "a").is_err(), "{markers:?} was accepted");
        }
    }
}
