//! Hands one file to one web origin, over HTTP.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    os::unix::fs::FileExt,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

pub(super) const ORIGIN: &str = "https://ui.perfetto.dev";
const MAX_REQUEST_BYTES: u64 = 64 << 10;
const CHUNK: usize = 1 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Offer {
    pub file: File,
    /// The only path that is answered, with its leading slash.
    pub url_path: String,
}

/// Serves in the background. The channel has a message for each whole copy that was sent.
pub(super) fn start(listener: TcpListener, offer: Offer) -> mpsc::Receiver<()> {
    let (deliveries, receiver) = mpsc::channel();
    let offer = Arc::new(offer);
    thread::spawn(move || {
        // Browsers open spare connections and leave them silent, so each gets a thread.
        for connection in listener.incoming().flatten() {
            let (offer, deliveries) = (Arc::clone(&offer), deliveries.clone());
            let _ = thread::Builder::new().spawn(move || {
                if let Ok(true) = offer.answer(&connection) {
                    let _ = deliveries.send(());
                }
            });
        }
    });
    receiver
}

impl Offer {
    /// Reads by position, since connections share the file.
    fn send(&self, length: u64, mut connection: &TcpStream) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK];
        for offset in (0..length).step_by(CHUNK) {
            let chunk = &mut buffer[..CHUNK.min((length - offset) as usize)];
            self.file.read_exact_at(chunk, offset)?;
            connection.write_all(chunk)?;
        }
        Ok(())
    }

    /// Says whether it sent the file.
    fn answer(&self, mut connection: &TcpStream) -> io::Result<bool> {
        connection.set_read_timeout(Some(REQUEST_TIMEOUT))?;
        let lines = BufReader::new(connection.take(MAX_REQUEST_BYTES)).lines();
        let head = lines.take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
        let head: Vec<String> = head.collect::<io::Result<_>>()?;
        let Some((request, headers)) = head.split_first() else { return Ok(false) };
        let headers = headers.iter().filter_map(|header| header.split_once(':'));
        let origins = headers.filter(|(name, _)| name.eq_ignore_ascii_case("origin"));
        let is_perfetto = origins.map(|(_, value)| value.trim()).eq([ORIGIN]);

        let mut reply = |status: &str, headers: &str, length: u64| {
            let always = "Cache-Control: no-store\r\nConnection: close\r\n";
            let head =
                format!("HTTP/1.1 {status}\r\n{headers}{always}Content-Length: {length}\r\n\r\n");
            connection.write_all(head.as_bytes()).map(|()| false)
        };
        let allow = format!("Access-Control-Allow-Origin: {ORIGIN}\r\n");
        match request.split(' ').collect::<Vec<_>>()[..] {
            _ if !is_perfetto => reply("403 Forbidden", "", 0),
            [_, path, _] if path != self.url_path => reply("404 Not Found", "", 0),
            // A browser may ask before it lets a public page reach the loopback address.
            ["OPTIONS", _, _] => {
                let private = "Access-Control-Allow-Private-Network: true\r\n";
                reply("200 OK", &(allow + private + "Access-Control-Allow-Methods: GET\r\n"), 0)
            }
            ["GET", _, _] => {
                let length = self.file.metadata()?.len();
                reply("200 OK", &(allow + "Content-Type: application/octet-stream\r\n"), length)?;
                self.send(length, connection).map(|()| true)
            }
            _ => reply("405 Method Not Allowed", "Allow: GET, OPTIONS\r\n", 0),
        }
    }
}
