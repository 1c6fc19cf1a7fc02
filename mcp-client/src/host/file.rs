//! Text files that people edit.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use tandem_mcp_transport::{Error, ErrorKind};

use super::usage;

const MOST_BYTES: u64 = 64 << 20;

/// UTF-8, or UTF-16 with a byte-order mark.
pub(super) fn read_text(path: &Path) -> Result<String, Error> {
    let (mut bytes, name) = (Vec::new(), path.display());
    File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes)).map_err(
        |cause| Error::caused_by(ErrorKind::Usage, format!("cannot read {name}"), cause),
    )?;
    if bytes.len() as u64 > MOST_BYTES {
        return Err(usage(format!("{name} is larger than the limit of {} MiB", MOST_BYTES >> 20)));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    match text.find(|c| c == '\0' || is_malformed && c == char::REPLACEMENT_CHARACTER) {
        Some(at) => {
            let at = position(&text, at);
            Err(usage(format!("{name}: {at}: this is not UTF-8; save the file in that encoding")))
        }
        None => Ok(text.into_owned()),
    }
}

/// Replaces a file in one step. It keeps its permissions, and a link to it stays a link.
pub(super) fn replace(path: &Path, text: &str) -> io::Result<()> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    // A plain `NamedTempFile` is for its owner alone, and this file is for a team to read.
    let create = |draft: &Path| File::create_new(draft);
    let mut draft = tempfile::Builder::new().make_in(path.parent().unwrap_or(&path), create)?;
    if let Ok(old) = path.metadata() {
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    draft.persist(&path)?;
    Ok(())
}

/// The line and column of a byte.
pub(super) fn position(text: &str, offset: usize) -> String {
    let before = &text[..text.floor_char_boundary(offset)];
    let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
    format!("line {}, column {column}", before.matches('\n').count() + 1)
}
