//! An NSS certificate database that trusts one CA, for Chromium and what is built on it.
//!
//! It is an SQLite file with one table, whose columns are PKCS #11 attributes. Two rows need only
//! one page, which is written here as sqlite.org/fileformat2.html describes it.

use std::io;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rustls::pki_types::CertificateDer;

use super::trust::der;

pub const FILE: &str = "cert9.db";
const PAGE: usize = 32768;
/// NSS fails a query that names an attribute with no column.
const COLUMNS: &str = "id a0 a1 a2 a3 a10 a11 a12 a80 a81 a82 a83 a84 a85 a86 a87 a88 a89 a8a a8b a90 \
    a100 a101 a102 a170 ace534351 ace534352 ace534353 ace536358 ace536359 ace53635a ace53635b \
    ace536360 ace5363b4 ace5363b5";

const CLASS: &str = "a0";
const IS_STORED: &str = "a1";
const IS_PRIVATE: &str = "a2";
const LABEL: &str = "a3";
const VALUE: &str = "a11";
const CERTIFICATE_TYPE: &str = "a80";
const ISSUER: &str = "a81";
const SERIAL: &str = "a82";
const SUBJECT: &str = "a101";
const FOR_SERVERS: &str = "ace536358";
const FOR_CLIENTS: &str = "ace536359";
const FOR_CODE: &str = "ace53635a";
const FOR_MAIL: &str = "ace53635b";
const STEP_UP: &str = "ace536360";
const SHA1: &str = "ace5363b4";

const CERTIFICATE_CLASS: Field = Field::Bytes(&[0, 0, 0, 1]);
const TRUST_CLASS: Field = Field::Bytes(b"\xceSCS");
const X509: Field = Field::Bytes(&[0; 4]);
const TRUSTED_CA: Field = Field::Bytes(b"\xceSCR");
const MUST_VERIFY: Field = Field::Bytes(b"\xceSCS");

#[derive(Clone, Copy)]
enum Field<'a> {
    Null,
    Number(u8),
    Text(&'a str),
    Bytes(&'a [u8]),
}

pub fn database(ca: &CertificateDer<'_>) -> io::Result<Vec<u8>> {
    use Field::{Bytes, Null, Number, Text};
    let (_, parsed) = x509_parser::parse_x509_certificate(ca).map_err(io::Error::other)?;
    let (serial, hash) = (der(2, parsed.raw_serial()), digest(&SHA1_FOR_LEGACY_USE_ONLY, ca));
    let both = [
        (IS_STORED, Bytes(&[1])),
        (IS_PRIVATE, Bytes(&[0])),
        (LABEL, Bytes(b"standin")),
        (ISSUER, Bytes(parsed.issuer().as_raw())),
        (SERIAL, Bytes(&serial)),
    ];
    let row = |own: &[(&str, Field)]| {
        let field = |column| own.iter().chain(&both).find(|(name, _)| *name == column).map(|f| f.1);
        record(&Vec::from_iter(COLUMNS.split(' ').map(|column| field(column).unwrap_or(Null))))
    };
    let certificate = row(&[
        ("id", Number(1)),
        (CLASS, CERTIFICATE_CLASS),
        (CERTIFICATE_TYPE, X509),
        (VALUE, Bytes(ca)),
        (SUBJECT, Bytes(parsed.subject().as_raw())),
    ]);
    let trust = row(&[
        ("id", Number(2)),
        (CLASS, TRUST_CLASS),
        (SHA1, Bytes(hash.as_ref())),
        (FOR_SERVERS, TRUSTED_CA),
        (FOR_CLIENTS, MUST_VERIFY),
        (FOR_CODE, MUST_VERIFY),
        (FOR_MAIL, MUST_VERIFY),
        (STEP_UP, Bytes(&[0])),
    ]);
    let create = format!("CREATE TABLE nssPublic ({})", COLUMNS.replace(' ', ", "));
    let name = Text("nssPublic");
    let schema = record(&[Text("table"), name, name, Number(2), Text(&create)]);
    Ok([page(file_header(), &[schema])?, page(Vec::new(), &[certificate, trust])?].concat())
}

fn file_header() -> Vec<u8> {
    let mut header = b"SQLite format 3\0".to_vec();
    header.extend((PAGE as u16).to_be_bytes());
    header.extend([1, 1, 0, 64, 32, 32]); // A rollback journal, and constants of the format.
    // Changes, pages, free pages (two words), schema version and format, two unused, and UTF-8.
    header.extend([1u32, 2, 0, 0, 1, 4, 0, 0, 1].map(u32::to_be_bytes).concat());
    header.resize(100, 0);
    header
}

/// A table's leaf: its header and the offsets of its cells, then at its end the cells.
fn page(mut front: Vec<u8>, records: &[Vec<u8>]) -> io::Result<Vec<u8>> {
    let (mut cells, mut offsets) = (Vec::new(), Vec::new());
    for (id, record) in (1..).zip(records) {
        cells = [&varint(record.len()), &varint(id), &record[..], &cells].concat();
        offsets.extend((PAGE.saturating_sub(cells.len()) as u16).to_be_bytes());
    }
    if cells.len() > PAGE / 2 {
        return Err(io::Error::other("the CA's certificate is too large for an NSS database"));
    }
    let start = PAGE - cells.len();
    front.push(13);
    front.extend([0, records.len() as u16, start as u16].map(u16::to_be_bytes).concat());
    front.push(0);
    front.extend(offsets);
    front.resize(start, 0);
    Ok([front, cells].concat())
}

/// Its header is short enough to give its own length in one byte.
fn record(fields: &[Field]) -> Vec<u8> {
    let (mut types, mut values) = (Vec::new(), Vec::new());
    for field in fields {
        let (kind, value) = match field {
            Field::Null => (0, &[][..]),
            Field::Number(number) => (1, std::slice::from_ref(number)),
            Field::Bytes(bytes) => (12 + 2 * bytes.len(), *bytes),
            Field::Text(text) => (13 + 2 * text.len(), text.as_bytes()),
        };
        types.extend(varint(kind));
        values.extend(value);
    }
    [varint(types.len() + 1), types, values].concat()
}

fn varint(number: usize) -> Vec<u8> {
    let mut bytes = vec![number as u8 & 0x7f];
    let mut rest = number >> 7;
    while rest > 0 {
        bytes.insert(0, rest as u8 | 0x80);
        rest >>= 7;
    }
    bytes
}
