//! The parts of a URL that must not be shown if a server repeats them.

use percent_encoding::percent_decode_str;
use url::Url;

/// Shorter segments of lower-case letters are taken for words, such as `push`. Hiding them would garble answers.
const LONGEST_WORD: usize = 7;

/// The secret parts of `url`, both as sent and percent-decoded. A part comes before any part that it contains.
pub fn of(url: &Url) -> Vec<String> {
    let is_word = |segment: &&str| {
        segment.len() <= LONGEST_WORD && segment.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
    };
    let segments = url.path().split('/').filter(|segment| !is_word(segment));
    let values = url.query().unwrap_or_default().split('&').filter_map(|pair| pair.splitn(2, '=').last());
    // A user without a password is a token.
    let credential = url.password().unwrap_or(url.username());
    let sent = [url.path()].into_iter().chain(segments).chain(values).chain([credential]);
    (sent.flat_map(|part| [part.to_owned(), percent_decode_str(part).decode_utf8_lossy().into_owned()]))
        .chain(url.query_pairs().map(|(_, value)| value.into_owned()))
        .collect()
}
