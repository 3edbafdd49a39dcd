//! Reads the `CLEARANCE_*` variables, with clearance's meaning and its words for what is wrong.

use std::{
    collections::HashSet,
    net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs},
    ops::RangeInclusive,
    path::{Path, PathBuf},
    time::Duration,
};

use ipnet::IpNet;

use super::settings::{DEFAULT_PORT, Settings};
use crate::{
    disk,
    environment::{Variables, words},
    policy::{Effect, FixHints, HostPattern, Ports, Rule},
    source::{MAX_FILE_SIZE, Place, Placed, Problem, Problems},
};

/// The name by which `--policy` takes the variables.
pub const NAME: &str = "clearance";
pub const LISTEN_HOST: &str = "CLEARANCE_LISTEN_HOST";
pub const PORT: &str = "CLEARANCE_PORT";
const HOSTS: &str = "CLEARANCE_ALLOW_HOSTS";
const FILES: &str = "CLEARANCE_ALLOW_HOSTS_FILES";
const PORTS: &str = "CLEARANCE_ALLOW_PORTS";
const PRIVATE_IPS: &str = "CLEARANCE_ALLOW_PRIVATE_IPS";
const WRITE_A_HOST: &str = "write a host's name or address, such as api.example.com";
/// To JavaScript it is white space.
const BYTE_ORDER_MARK: char = '\u{feff}';
/// Where a name ends for a URL parser.
const NAME_ENDS: [char; 3] = ['?', '#', '\\'];
/// JavaScript's largest safe integer.
const MAX_NUMBER: u64 = (1 << 53) - 1;

/// Alone, `--allow` would replace clearance's list.
pub const HINTS: FixHints = FixHints {
    beside_allow: " -p clearance",
    for_private: ", or for every address set CLEARANCE_ALLOW_PRIVATE_IPS=1",
};

/// What the variables add to a policy.
#[derive(Default)]
pub struct Reading {
    pub rules: Vec<Placed<Rule>>,
    pub allow_private: Vec<IpNet>,
    pub files: Vec<PathBuf>,
    pub problems: Problems,
}

pub fn is_set(variables: Variables<'_>) -> bool {
    variables(HOSTS).or_else(|| variables(FILES)).is_some()
}

pub fn read(variables: Variables<'_>) -> (Reading, Settings) {
    let mut read = Reading::default();
    let ports = read.problems.keep(ports(variables)).unwrap_or_else(|| vec![443]);
    let hosts = add_rules(&mut read, variables, &Ports::of(&ports));
    match variables(PRIVATE_IPS).as_deref() {
        Some("1") => {
            read.allow_private.extend([IpNet::V4(<_>::default()), IpNet::V6(<_>::default())])
        }
        None | Some("" | "0") => {}
        Some(_) => (read.problems)
            .warn(&Place::option(PRIVATE_IPS), "only the value 1 turns it on: set 1, or unset it"),
    }
    let ip = read.problems.keep(listen_ip(variables)).unwrap_or(Ipv4Addr::LOCALHOST.into());
    let mut setting = |name, default, range| {
        read.problems.keep(setting(variables, name, range)).flatten().unwrap_or(default)
    };
    let port = setting(PORT, DEFAULT_PORT.into(), 1..=u16::MAX.into());
    let dns_ttl = setting("CLEARANCE_DNS_TTL_MS", 60_000, 0..=MAX_NUMBER);
    let idle_timeout = setting("CLEARANCE_IDLE_TIMEOUT_MS", 120_000, 1..=MAX_NUMBER);
    let max_sockets = setting("CLEARANCE_MAX_SOCKETS", 1024, 1..=MAX_NUMBER);
    let settings = Settings {
        hosts,
        ports,
        listen: SocketAddr::new(ip, port as u16),
        dns_ttl: Duration::from_millis(dns_ttl),
        idle_timeout: Duration::from_millis(idle_timeout),
        max_sockets: max_sockets as i64,
    };
    (read, settings)
}

/// Adds a rule for each entry that can match a host, and gives the entries that clearance keeps.
fn add_rules(read: &mut Reading, variables: Variables<'_>, ports: &Ports) -> Vec<String> {
    let inline = variables(HOSTS).unwrap_or_default().replace(BYTE_ORDER_MARK, " ");
    let mut entries: Vec<_> =
        words(&inline).map(|entry| (entry.to_owned(), Place::option(HOSTS))).collect();
    let files = variables(FILES).unwrap_or_default();
    let mut is_complete = true;
    for path in files.split(':').map(str::trim).filter(|path| !path.is_empty()) {
        read.files.extend(std::path::absolute(path));
        // To clearance, bytes that are not UTF-8 spoil their own entry and no other.
        let text = disk::read(Path::new(path), MAX_FILE_SIZE);
        let text =
            text.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).map_err(|error| {
                Place::option(FILES).error(format!("Failed to read {FILES} path {path:?}: {error}"))
            });
        is_complete &= text.is_ok();
        entries.extend(
            lines(&read.problems.keep(text).unwrap_or_default())
                .map(|(line, entry)| (entry.to_owned(), Place::option(&format!("{path}:{line}")))),
        );
    }
    let (mut hosts, mut seen, mut skipped) = (Vec::new(), HashSet::new(), Vec::new());
    for (entry, place) in entries {
        let kept = as_clearance_keeps(&entry);
        let parsed = pattern(&entry, ports)
            .or_else(|why| pattern(kept.as_deref().ok_or(&why)?, ports).map_err(|_| why));
        match parsed {
            Ok(host) if !seen.insert(host.to_string()) => {}
            Ok(host) => {
                let name = host.to_string().replace("**", "*").replace(['[', ']'], "");
                let rule = Rule::new(Effect::Allow, host.into());
                let item = Rule { name: name.as_str().into(), tunnel: true, ..rule };
                read.rules.push(Placed { item, place });
                hosts.push(name);
            }
            Err(why) => {
                read.problems.warn(&place, format!("skipped {entry:?}: {why}"));
                hosts.extend(kept.filter(|kept| seen.insert(kept.clone())));
                skipped.push(place.error(format!("{entry:?} is no host: {why}")));
            }
        }
    }
    if hosts.is_empty() && is_complete {
        let message = format!("Set {HOSTS} or {FILES}, e.g. {HOSTS}=api.example.com.");
        read.problems.error(&Place::option(HOSTS), message);
        // A failed start shows no warnings, and these are its cause.
        skipped.into_iter().for_each(|problem| read.problems.push(problem));
    }
    hosts
}

/// The entry as clearance lists it, unless it drops it. It starts if it keeps any, even one such as
/// `.a.test` that no host can match.
fn as_clearance_keeps(entry: &str) -> Option<String> {
    fn undotted(text: &str) -> &str {
        text.strip_suffix('.').unwrap_or(text)
    }
    let entry = undotted(entry);
    let (wildcard, name) = entry.strip_prefix("*.").map_or(("", entry), |name| ("*.", name));
    let name = undotted(name);
    let unbracketed = name.strip_prefix('[').and_then(|name| name.strip_suffix(']'));
    let host = match unbracketed.unwrap_or(name) {
        address if address.parse::<IpAddr>().is_ok() => address.to_ascii_lowercase(),
        _ if name.contains(|c: char| "%/:@".contains(c) || c.is_whitespace()) => return None,
        _ => url::Host::parse(name.split(NAME_ENDS).next()?).ok()?.to_string(),
    };
    let is_dropped = host.contains('*') || !wildcard.is_empty() && host.parse::<IpAddr>().is_ok();
    (!is_dropped).then(|| format!("{wildcard}{host}"))
}

/// The entries of a hosts file, each with its line.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.lines().flat_map(|line| line.split('\r'));
    let is_blank = |c: char| c.is_whitespace() || c == BYTE_ORDER_MARK;
    let entries =
        lines.map(move |line| line.split('#').next().unwrap_or("").trim_matches(is_blank));
    (1..).zip(entries).filter(|(_, entry)| !entry.is_empty())
}

/// Reads one entry, or says what to write instead. It takes no entry that clearance drops.
pub fn pattern(entry: &str, ports: &Ports) -> Result<HostPattern, String> {
    let parse = |text: &str| HostPattern::parse(text, ports).map_err(|why| why.to_string());
    let unbracketed = entry.strip_prefix('[').and_then(|entry| entry.strip_suffix(']'));
    if let Ok(ip) = unbracketed.unwrap_or(entry).parse::<IpAddr>() {
        return match ip.to_canonical() {
            canonical if canonical == ip => parse(&ip.to_string()),
            canonical => Err(format!("a mapped address is never reached: write `{canonical}`")),
        };
    }
    let (depth, name) = entry.strip_prefix("*.").map_or(("", entry), |name| ("**.", name));
    if entry.contains(['\0', char::REPLACEMENT_CHARACTER]) {
        return Err("it is not UTF-8 text: save it as UTF-8".to_owned());
    } else if entry.contains(|c: char| c == ',' || c.is_whitespace()) {
        return Err("a line holds one host: give each its own".to_owned());
    } else if name.contains('*') {
        return Err("the only wildcard is a leading `*.`, as in `*.example.com`".to_owned());
    } else if name.starts_with('.') {
        let name = name.trim_start_matches('.');
        return Err(format!("write `*.{name}` for its subdomains, and `{name}` for itself"));
    } else if name.contains('/') {
        parse(entry)?;
        return Err("a range of addresses needs a policy file: list each address".to_owned());
    } else if name.contains(':') {
        return Err(format!("write the host alone, and put its port in {PORTS}"));
    }
    let end = name.find(NAME_ENDS).unwrap_or(name.len());
    match url::Host::parse(name[..end].trim_end_matches('.')) {
        Ok(url::Host::Domain(ascii)) if !name.contains(['%', '@']) && !ascii.contains('*') => {
            parse(&format!("{depth}{ascii}")).map_err(|why| format!("{why}: {WRITE_A_HOST}"))
        }
        Ok(url::Host::Ipv4(ip)) if depth.is_empty() && !name.contains(['%', '@']) => {
            parse(&ip.to_string())
        }
        _ => Err(WRITE_A_HOST.to_owned()),
    }
}

fn ports(variables: Variables<'_>) -> Result<Vec<u16>, Problem> {
    let Some(listed) = variables(PORTS) else { return Ok(vec![443]) };
    let (place, mut ports) = (Place::option(PORTS), Vec::new());
    for item in words(&listed) {
        let port = integer(item).filter(|port| (1.0..=65535.0).contains(port));
        let port =
            port.ok_or_else(|| place.error(format!("invalid TCP port in {PORTS}: {item}")))?;
        if !ports.contains(&(port as u16)) {
            ports.push(port as u16);
        }
    }
    if ports.is_empty() {
        return Err(place.error(format!("{PORTS} must include at least one valid TCP port")));
    }
    Ok(ports)
}

fn listen_ip(variables: Variables<'_>) -> Result<IpAddr, Problem> {
    let Some(host) = variables(LISTEN_HOST) else { return Ok(Ipv4Addr::LOCALHOST.into()) };
    let (host, place) = (host.trim(), Place::option(LISTEN_HOST));
    if host.is_empty() {
        let fix = "unset it for 127.0.0.1, or write 0.0.0.0 for every interface";
        return Err(place.error(format!("{LISTEN_HOST} is empty: {fix}")));
    }
    let found = (host, 0).to_socket_addrs().into_iter().flatten();
    found.map(|address| address.ip()).min_by_key(IpAddr::is_ipv6).ok_or_else(|| {
        place.error(format!("{LISTEN_HOST} {host:?} has no address: write one, such as 127.0.0.1"))
    })
}

/// A number from a variable. A blank one is as good as unset.
fn setting(
    variables: Variables<'_>,
    name: &str,
    range: RangeInclusive<u64>,
) -> Result<Option<u64>, Problem> {
    let Some(text) = variables(name).filter(|text| !text.trim().is_empty()) else {
        return Ok(None);
    };
    let (place, (min, max)) = (Place::option(name), range.into_inner());
    match integer(text.trim()) {
        Some(number) if (min as f64..=max as f64).contains(&number) => Ok(Some(number as u64)),
        Some(_) => Err(place.error(format!("{name} must be between {min} and {max}"))),
        None => Err(place.error(format!("{name} must be an integer"))),
    }
}

/// A whole number, spelt in any way that JavaScript's `Number` takes.
fn integer(text: &str) -> Option<f64> {
    let text = text.to_ascii_lowercase();
    let by_radix = [("0x", 16), ("0o", 8), ("0b", 2)]
        .into_iter()
        .find_map(|(prefix, radix)| Some(u64::from_str_radix(text.strip_prefix(prefix)?, radix)));
    match by_radix {
        Some(number) => number.ok().filter(|_| !text.contains('+')).map(|number| number as f64),
        None => text.parse().ok().filter(|number: &f64| number.fract() == 0.0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(entry: &str) -> Result<String, String> {
        pattern(entry, &Ports::any()).map(|pattern| pattern.to_string())
    }

    #[test]
    fn entries_mean_what_they_mean_to_clearance() {
        for (entry, expected) in [
            ("A.Test..", "a.test"),
            ("*.a.test", "**.a.test"),
            ("*.test", "**.test"),
            ("bücher.test", "xn--bcher-kva.test"),
            ("faß.test", "xn--fa-hia.test"),
            ("under_score.test", "under_score.test"),
            ("a.test?query", "a.test"),
            ("127.1", "127.0.0.1"),
            ("0x7f.0.0.1", "127.0.0.1"),
            ("2130706433", "127.0.0.1"),
            ("::1", "[::1]"),
            ("[::1]", "[::1]"),
        ] {
            assert_eq!(read(entry).as_deref(), Ok(expected), "{entry}");
        }
    }

    #[test]
    fn what_clearance_drops_or_never_matches_is_no_rule() {
        let dropped = "https://a.test a.test/x 10.0.0.0/8 a.test:443 u@a.test a%2etest [a.test] \
            xn--a.test a.1 *.127.0.0.1 *.::1 * *. **.a.test *.*.test x.*.test *a.test ＊.a.test \
            .a.test a.test,b.test ::ffff:1.1.1.1";
        for entry in dropped.split(' ').chain(["a.test b.test"]) {
            assert!(read(entry).is_err(), "{entry}");
        }
        assert!(read("https://a.test/v1").unwrap_err().ends_with("write `a.test`"));
    }

    #[test]
    fn clearance_keeps_some_entries_that_match_nothing() {
        for entry in
            [".a.test", "*..a.test", "a..test", "a.test,b.test", "a!.test", "::ffff:1.1.1.1"]
        {
            assert_eq!(as_clearance_keeps(entry).as_deref(), Some(entry));
            assert!(read(entry).is_err(), "{entry}");
        }
        let dropped = "https://a.test 10.0.0.0/8 a.test:443 u@a.test a%2etest [a.test] xn--a.test \
            a.1 *.127.1 *.::1 * *. . **.a.test *.*.test *a.test ＊.a.test #a";
        for entry in dropped.split(' ').chain(["a.test b.test"]) {
            assert_eq!(as_clearance_keeps(entry), None, "{entry}");
        }
    }

    #[test]
    fn a_file_has_an_entry_a_line_and_comments_anywhere() {
        let entries: Vec<_> = lines("# all\r\n a.test # why\r\n\r\nb.test#c\rc.test").collect();
        assert_eq!(entries, [(2, "a.test"), (4, "b.test"), (5, "c.test")]);
    }

    #[test]
    fn numbers_are_read_as_javascript_reads_them() {
        for text in ["443", "0443", "+443", "443.0", "4.43e2", "0x1BB", "0o673"] {
            assert_eq!(integer(text), Some(443.0), "{text}");
        }
        for text in ["44.3", "80-90", "*", "inf", "NaN", "0x+1", "0x", "1_000"] {
            assert_eq!(integer(text), None, "{text}");
        }
    }
}
