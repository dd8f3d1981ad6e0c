//! Compressed files and archives.

use std::io::{Cursor, Write};

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// Short names go into the header as they are, which the builder would refuse for `..`.
pub fn tar(files: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, content) in files {
        let (name, content, mut header) = (name.as_ref(), content.as_ref(), tar::Header::new_gnu());
        header.set_size(content.len() as u64);
        if name.len() < 100 {
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_cksum();
            archive.append(&header, content).unwrap();
        } else {
            archive.append_data(&mut header, name, content).unwrap();
        }
    }
    archive.into_inner().unwrap()
}

pub fn zip(files: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in files {
        archive.start_file(name.as_ref(), zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(content.as_ref()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

pub fn xz(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    xz_with_dictionary(bytes.as_ref(), 8)
}

/// One block of uncompressed chunks, as the build has no encoder. The dictionary has 2^(12 + `size` / 2) bytes.
pub fn xz_with_dictionary(bytes: &[u8], size: u8) -> Vec<u8> {
    const FLAGS: [u8; 2] = [0, 1];
    let mut block = [&[2, 0, 0x21, 1, size, 0, 0, 0][..], &crc(&[2, 0, 0x21, 1, size, 0, 0, 0])].concat();
    for chunk in bytes.chunks(1 << 16) {
        block.extend([&[1][..], &((chunk.len() - 1) as u16).to_be_bytes(), chunk].concat());
    }
    block.push(0);
    let mut index = vec![0, 1];
    for number in [block.len() + 4, bytes.len()] {
        prost::encoding::encode_varint(number as u64, &mut index);
    }
    for part in [&mut block, &mut index] {
        part.resize(part.len().next_multiple_of(4), 0);
    }
    let footer = [&(index.len() as u32 / 4).to_le_bytes()[..], &FLAGS].concat();
    let header = [&b"\xfd7zXZ\0"[..], &FLAGS, &crc(&FLAGS)].concat();
    [&header[..], &block, &crc(bytes), &index, &crc(&index), &crc(&footer), &footer, b"YZ"].concat()
}

fn crc(bytes: &[u8]) -> [u8; 4] {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum().to_le_bytes()
}
