//! How each proxy is started. Outside the tunnel workload, all end TLS, verify the origin and put
//! the real key in. Paths are relative to the work folder.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use serde_json::{Value, json};

use crate::{
    Error,
    load::{Route, trusting},
    origin::{HTTP1_PORT, SECRET},
    push,
    workloads::{Shape, Workload},
};

pub const PORT: u16 = 3128;

#[derive(Default)]
pub struct Proxy {
    /// A direct connection has none.
    pub command: Option<Vec<String>>,
    pub env: Vec<(String, String)>,
    /// Dialled as if it were the origin: no CONNECT, and no certificate to issue.
    is_reverse: bool,
    /// Its clients need the CA and the placeholder from the share folder.
    has_share: bool,
}

impl Proxy {
    fn new(command: &str) -> Self {
        Self { command: Some(command.split(' ').map(str::to_owned).collect()), ..Self::default() }
    }

    pub fn route(&self, workload: &Workload, work: &Path) -> Result<Route, Error> {
        let (ca, key) = if self.command.is_none() || workload.shape.is_tunnel() {
            ("ca.pem", SECRET.to_owned())
        } else if self.has_share {
            ("share/ca.pem", placeholder(&work.join("share"))?)
        } else {
            ("ca.pem", "placeholder".to_owned())
        };
        Ok(Route {
            proxy: (self.command.is_some() && !self.is_reverse).then_some(PORT),
            token: None,
            port: if self.is_reverse { PORT } else { workload.origin_port },
            authorization: format!("Bearer {key}"),
            tls: trusting(&work.join(ca))?,
        })
    }
}

pub fn placeholder(share: &Path) -> Result<String, Error> {
    let env = fs::read_to_string(share.join("env"))?;
    let found = env.lines().find_map(|line| line.strip_prefix("MOCK_API_KEY="));
    Ok(found.ok_or("no placeholder")?.to_owned())
}

/// Entries that no request matches.
pub fn unused_rules(count: usize) -> Vec<Value> {
    (0..count).map(|n| json!(format!("{}host-{n}.example", ["", "*.", "**."][n % 3]))).collect()
}

/// `None` if it is not installed, or cannot do this work.
pub fn configure(
    name: &str,
    workload: &Workload,
    work: &Path,
    binary: &Path,
) -> Result<Option<Proxy>, Error> {
    let (origin, is_tunnel) = (workload.origin_port, workload.shape.is_tunnel());
    let is_installed = |program| {
        Command::new("sh")
            .args(["-c", "command -v \"$0\"", program])
            .output()
            .is_ok_and(|o| o.status.success())
    };
    Ok(Some(match name {
        "direct" => Proxy::default(),
        "standin" => standin(work, workload, binary, (20, 1))?,
        "standin-grown" => standin(work, workload, binary, (20_000, 100))?,
        _ if workload.shape.is_standins_own() => return Ok(None),
        "nginx" if is_installed("nginx") && !is_tunnel => nginx(work, origin, "1.1")?,
        "nginx-h2" if is_installed("nginx") && !is_tunnel && origin != HTTP1_PORT => {
            nginx(work, origin, "2")?
        }
        "haproxy" if is_installed("haproxy") => haproxy(work, origin, is_tunnel)?,
        "squid" if is_installed("squid") => squid(work, is_tunnel)?,
        "mitmproxy" if is_installed("mitmdump") && !is_tunnel => mitmproxy(work)?,
        "nono" if is_installed("nono") && !is_tunnel => nono(work, origin)?,
        "nginx" | "nginx-h2" | "haproxy" | "squid" | "mitmproxy" | "nono" => return Ok(None),
        _ => return Err(format!("there is no proxy {name:?}").into()),
    }))
}

fn standin(
    work: &Path,
    workload: &Workload,
    binary: &Path,
    (rules, credentials): (usize, usize),
) -> Result<Proxy, Error> {
    let (host, is_tunnel) =
        (format!("localhost:{}", workload.origin_port), workload.shape.is_tunnel());
    let mut allow = unused_rules(rules);
    let mut services: Vec<_> = (1..credentials)
        .map(|n| json!({ "service": format!("s{n}"), "env": format!("KEY_{n}"), "inject": [format!("api-{n}.example")] }))
        .collect();
    if workload.shape == (Shape::Push { has_rules: true }) {
        allow.push(json!({ "host": host, "push": push::rules() }));
    }
    let mut inject = json!({ "host": host });
    if workload.shape.is_counted() {
        inject["llm"] = json!({ "api": "openai" });
    }
    match is_tunnel {
        true => allow.push(json!({ "host": host, "tunnel": true })),
        false => {
            services.push(json!({ "service": "mock", "env": "MOCK_API_KEY", "inject": [inject] }))
        }
    }
    let policy =
        json!({ "allow_private": ["127.0.0.0/8"], "allow": allow, "credentials": services });
    fs::write(work.join("policy.yaml"), serde_json::to_string_pretty(&policy)?)?;
    let mut proxy = Proxy::new(&format!(
        "serve -p policy.yaml --listen 127.0.0.1:{PORT} --share share --upstream-ca ca.pem"
    ));
    proxy.command.get_or_insert_default().insert(0, binary.display().to_string());
    let others = (1..credentials).map(|n| (format!("KEY_{n}"), format!("{SECRET}-{n}")));
    Ok(Proxy {
        env: others.chain([("MOCK_API_KEY".into(), SECRET.into())]).collect(),
        has_share: true,
        ..proxy
    })
}

/// `version` is that of HTTP towards the origin.
fn nginx(work: &Path, origin: u16, version: &str) -> Result<Proxy, Error> {
    let config = format!(
        r#"daemon off; master_process off; user root root; pid nginx.pid; error_log stderr;
events {{ worker_connections 16384; }}
http {{
  access_log nginx.log combined buffer=64k;
  client_body_temp_path nginx-temp; proxy_temp_path nginx-temp; fastcgi_temp_path nginx-temp; uwsgi_temp_path nginx-temp; scgi_temp_path nginx-temp;
  upstream origin {{ server 127.0.0.1:{origin}; keepalive 256; keepalive_requests 10000000; }}
  server {{
    listen 127.0.0.1:{PORT} ssl; http2 on; keepalive_requests 10000000;
    ssl_protocols TLSv1.3; ssl_certificate leaf.pem; ssl_certificate_key leaf.key;
    location / {{
      proxy_pass https://origin; proxy_http_version {version}; proxy_set_header Connection "";
      proxy_set_header Authorization "Bearer {SECRET}";
      proxy_request_buffering off; client_body_buffer_size 64k;
      proxy_buffering off; proxy_buffer_size 32k; proxy_busy_buffers_size 32k; proxy_buffers 4 32k;
      proxy_ssl_protocols TLSv1.3; proxy_ssl_verify on; proxy_ssl_name localhost;
      proxy_ssl_trusted_certificate ca.pem;
    }}
  }}
}}"#
    );
    fs::write(work.join("nginx.conf"), config)?;
    Ok(Proxy { is_reverse: true, ..Proxy::new("nginx -e stderr -p . -c nginx.conf") })
}

fn haproxy(work: &Path, origin: u16, is_tunnel: bool) -> Result<Proxy, Error> {
    let listen = match is_tunnel {
        // With `splice-auto` it never splices here.
        true => format!(
            "mode tcp\n  option splice-request\n  option splice-response\n  bind 127.0.0.1:{PORT}\n  server origin 127.0.0.1:{origin}"
        ),
        false => format!(
            r#"mode http
  http-reuse always
  bind 127.0.0.1:{PORT} ssl crt leaf-both.pem alpn h2,http/1.1
  http-request set-header Authorization "Bearer {SECRET}"
  server origin 127.0.0.1:{origin} ssl verify required ca-file ca.pem verifyhost localhost"#
        ),
    };
    let defaults = "defaults\n  timeout connect 5s\n  timeout client 300s\n  timeout server 300s";
    fs::write(
        work.join("haproxy.cfg"),
        format!("global\n  nbthread 1\n  maxconn 5120\n{defaults}\nlisten api\n  {listen}\n"),
    )?;
    Ok(Proxy { is_reverse: true, ..Proxy::new("haproxy -db -f haproxy.cfg") })
}

fn squid(work: &Path, is_tunnel: bool) -> Result<Proxy, Error> {
    const ISSUER: &str = "/usr/lib/squid/security_file_certgen";
    if !work.join("squid-certs").exists() {
        Command::new(ISSUER)
            .args(["-c", "-s", "squid-certs", "-M", "4MB"])
            .current_dir(work)
            .output()?;
        // Squid changes to a user of its own.
        Command::new("chmod").args(["-R", "a+rwX"]).arg(work).output()?;
    }
    let (folder, action) = (work.display(), if is_tunnel { "splice" } else { "bump" });
    let config = format!(
        "http_port 127.0.0.1:{PORT} ssl-bump tls-cert={folder}/ca.pem tls-key={folder}/ca.key generate-host-certificates=on
sslcrtd_program {ISSUER} -s {folder}/squid-certs -M 4MB
tls_outgoing_options cafile={folder}/ca.pem
acl first at_step SslBump1
ssl_bump peek first
ssl_bump {action} all
http_access allow localhost
request_header_access Authorization deny all
request_header_replace Authorization Bearer {SECRET}
cache deny all
pinger_enable off
dns_nameservers 127.0.0.1
visible_hostname localhost
max_filedescriptors 16384
pid_filename none
access_log stdio:{folder}/squid.log
cache_log {folder}/squid-cache.log
shutdown_lifetime 0 seconds
"
    );
    fs::write(work.join("squid.conf"), config)?;
    Ok(Proxy::new("squid -N -f squid.conf"))
}

fn mitmproxy(work: &Path) -> Result<Proxy, Error> {
    fs::copy(work.join("ca-both.pem"), work.join("mitmproxy-ca.pem"))?;
    let addon = format!(
        "def requestheaders(flow): flow.request.headers['authorization'] = 'Bearer {SECRET}'\n\
         def responseheaders(flow): flow.response.stream = True\n"
    );
    fs::write(work.join("swap.py"), addon)?;
    Ok(Proxy::new(&format!(
        "mitmdump -q --listen-host 127.0.0.1 -p {PORT} -s swap.py --set confdir=. --set ssl_verify_upstream_trusted_ca=ca.pem"
    )))
}

fn nono(work: &Path, origin: u16) -> Result<Proxy, Error> {
    // It wants its home and key private, and Squid's set-up opens the work folder to all.
    let home = tempfile::tempdir_in(work)?.keep();
    fs::copy(work.join("ca.key"), home.join("ca.key"))?;
    fs::set_permissions(&home, fs::Permissions::from_mode(0o700))?;
    fs::set_permissions(home.join("ca.key"), fs::Permissions::from_mode(0o600))?;
    let ca = work.join("ca.pem").display().to_string();
    let mock = json!({ "upstream": format!("https://localhost:{origin}"), "credential_key": "env://MOCK_API_KEY", "env_var": "MOCK_API_KEY", "tls_ca": ca });
    let network = json!({ "allow_domain": ["localhost"], "credentials": ["mock"], "custom_credentials": { "mock": mock } });
    fs::write(
        work.join("nono.json"),
        json!({ "meta": { "name": "benchmark" }, "network": network }).to_string(),
    )?;
    let env = [
        ("HOME", &*home.display().to_string()),
        ("MOCK_API_KEY", SECRET),
        ("NONO_NO_UPDATE_CHECK", "1"),
        ("SSL_CERT_FILE", &ca),
    ]
    .map(|(name, value)| (name.to_owned(), value.to_owned()));
    let command = format!(
        "nono proxy --port {PORT} --no-auth --profile ./nono.json --max-connections 0 --allow-http2 \
         --proxy-ca-cert ca.pem --proxy-ca-key {}/ca.key",
        home.display()
    );
    Ok(Proxy { env: env.into(), ..Proxy::new(&command) })
}
