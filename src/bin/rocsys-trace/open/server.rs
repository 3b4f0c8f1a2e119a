//! Hands one file to one web origin that knows its secret path, over HTTP.

use std::{
    fs::{self, File},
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
    /// If given, connections that are known to be another user's are refused.
    pub only_user: Option<u32>,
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

/// The user whose socket is the other end of a connection within this machine.
fn peer_user(connection: &TcpStream) -> Option<u32> {
    let ends = [connection.peer_addr().ok()?, connection.local_addr().ok()?];
    let [peer, ours] = ends.map(|end| format!(":{:04X}", end.port()));
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(fs::read_to_string);
    tables.iter().flatten().flat_map(|table| table.lines()).find_map(|line| {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, from, to, _, _, _, _, user, ..] if from.ends_with(&peer) && to.ends_with(&ours) => {
                user.parse().ok()
            }
            _ => None,
        }
    })
}

impl Offer {
    /// Compares in constant time, so that timing does not reveal the secret path.
    fn is_at(&self, path: &str) -> bool {
        let pairs = path.bytes().zip(self.url_path.bytes());
        path.len() == self.url_path.len() && pairs.fold(0, |all, (a, b)| all | (a ^ b)) == 0
    }

    fn refuses_user(&self, connection: &TcpStream) -> bool {
        self.only_user.is_some_and(|user| peer_user(connection).is_some_and(|peer| peer != user))
    }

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

        let is_allowed = is_perfetto && !self.refuses_user(connection);

        let mut reply = |status: &str, headers: &str, length: u64| {
            let always = "Cache-Control: no-store\r\nConnection: close\r\n";
            let head =
                format!("HTTP/1.1 {status}\r\n{headers}{always}Content-Length: {length}\r\n\r\n");
            connection.write_all(head.as_bytes()).map(|()| false)
        };
        let allow = format!("Access-Control-Allow-Origin: {ORIGIN}\r\n");
        match request.split(' ').collect::<Vec<_>>()[..] {
            _ if !is_allowed => reply("403 Forbidden", "", 0),
            [_, path, _] if !self.is_at(path) => reply("404 Not Found", "", 0),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_that_a_browser_was_started_with_serves_only_its_user() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let _client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (connection, _) = listener.accept().unwrap();
        let refuses = |only_user| {
            let file = tempfile::tempfile().unwrap();
            Offer { file, url_path: String::new(), only_user }.refuses_user(&connection)
        };
        let user = rustix::process::geteuid().as_raw();
        assert_eq!([None, Some(user), Some(user + 1)].map(refuses), [false, false, true]);
    }
}
