//! A record as `name=value` pairs. Objects are flattened to `etcd.took=…`.

use crate::record::{Value, text};

pub fn write<'n, 'v>(fields: impl Iterator<Item = (&'n str, Value<'v>)>, out: &mut Vec<u8>) {
    for (name, value) in fields {
        if matches!(value, Value::Json(_)) {
            value.members().iter().for_each(|(member, value)| pair(&format!("{name}.{member}"), value, out));
        } else {
            pair(name, &value, out);
        }
    }
    out.pop_if(|last| *last == b' ');
}

fn pair(name: &str, value: &Value<'_>, out: &mut Vec<u8>) {
    // logfmt has no way to quote a name.
    out.extend(name.bytes().map(|byte| if is_bare(byte) { byte } else { b'_' }));
    out.push(b'=');
    let value = value.to_string();
    if !value.is_empty() && value.bytes().all(is_bare) {
        out.extend_from_slice(value.as_bytes());
    } else {
        out.push(b'"');
        out.extend_from_slice(text::printable_json(&text::escape(&value)).as_bytes());
        out.push(b'"');
    }
    out.push(b' ');
}

fn is_bare(byte: u8) -> bool {
    byte.is_ascii_graphic() && !matches!(byte, b'=' | b'"' | b'\\')
}
