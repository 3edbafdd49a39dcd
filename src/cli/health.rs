//! `standin health`: a health check for an image that has no shell and no curl.

use std::{
    io::{self, Read, Write},
    net::{SocketAddr, TcpStream},
    process::ExitCode,
    time::Duration,
};

use crate::app::{Failure, Outcome, listen};

const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// The address that the proxy was given for its metrics
    #[arg(long, value_name = "ADDR", env = "STANDIN_METRICS", value_parser = listen::tcp_address)]
    metrics: SocketAddr,
}

pub fn run(Args { metrics }: Args) -> Outcome {
    let problem = match status_line(metrics) {
        Ok(line) if line.ends_with(b" 200") => return Ok(ExitCode::SUCCESS),
        Ok(line) => line.escape_ascii().to_string(),
        Err(error) => error.to_string(),
    };
    Err(Failure::new(format!("no proxy is ready at {metrics}: {problem}")).with_status(1))
}

/// As far as the code: `HTTP/1.1 200`.
fn status_line(address: SocketAddr) -> io::Result<[u8; 12]> {
    let mut stream = TcpStream::connect_timeout(&address, TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(b"GET /readyz HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n")?;
    let mut line = [0; 12];
    stream.read_exact(&mut line)?;
    Ok(line)
}
