//! `open`, as a browser sees it. Each test talks only to the server that it started.

use super::*;
use rocsys_test_support::{Running, need, query};
use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
};

const PERFETTO: &str = "Origin: https://ui.perfetto.dev\r\n";

/// Gives the port, and the secret of the link.
fn serve(command: Cmd) -> (Running, u16, String) {
    let mut server = command.args(["--port", "0"]).spawn();
    server.wait_for_output("?url=");
    let stdout = server.stdout();
    let port = stdout.split_once(" on 127.0.0.1:").unwrap().1.split_once(',').unwrap().0;
    let secret = stdout.split_once("127.0.0.1:9001/").unwrap().1.split_once('/').unwrap().0;
    assert_eq!(secret.len(), 32);
    (server, port.parse().unwrap(), secret.to_owned())
}

/// The head and the body of the response.
fn request(port: u16, line: &str, headers: &str) -> (String, Vec<u8>) {
    let mut connection = TcpStream::connect(("127.0.0.1", port)).unwrap();
    write!(connection, "{line} HTTP/1.1\r\nHost: 127.0.0.1:9001\r\n{headers}\r\n").unwrap();
    let mut head = Vec::new();
    connection.read_to_end(&mut head).unwrap();
    let body = head.split_off(head.windows(4).position(|it| it == b"\r\n\r\n").unwrap() + 4);
    (String::from_utf8(head).unwrap(), body)
}

#[test]
fn only_the_right_origin_and_secret_get_the_file_and_no_other_request_ends_the_server() {
    let scratch = Scratch::new();
    record_plain(&scratch, "out/recording-7.rocsys", &[("step", 1)]);
    let trace: Vec<u8> = (0..3_000_000u32).map(|it| (it % 251) as u8).collect();
    scratch.write("out/perfetto-trace-7.proto", &trace);
    let (server, port, secret) = serve(trace_command(&scratch, "open out"));
    let _silent = TcpStream::connect(("127.0.0.1", port)).unwrap();

    let [get, options, post] = ["GET", "OPTIONS", "POST"]
        .map(|method| format!("{method} /{secret}/perfetto-trace-7.proto"));
    let (get, options, post) = (&*get, &*options, &*post);
    let guessed = get.replace(&secret, &"0".repeat(32));
    for (line, headers, status) in [
        (get, "", "403"),
        (get, "Origin: null\r\n", "403"),
        (get, "Origin: http://ui.perfetto.dev\r\n", "403"),
        (get, "Origin: https://ui.perfetto.dev.example\r\n", "403"),
        (options, "Origin: https://other.example\r\n", "403"),
        ("GET /", PERFETTO, "404"),
        ("GET /perfetto-trace-7.proto", PERFETTO, "404"),
        (&guessed, PERFETTO, "404"),
        ("GET /recording-7.rocsys", PERFETTO, "404"),
        ("GET /../out/perfetto-trace-7.proto", PERFETTO, "404"),
        ("POST /status", PERFETTO, "404"),
        (post, PERFETTO, "405"),
    ] {
        let (head, body) = request(port, line, headers);
        assert!(head.starts_with(&format!("HTTP/1.1 {status}")), "{line} {headers}: {head}");
        assert!(body.is_empty() && !head.contains("Access-Control"), "{line} {headers}");
    }
    let (head, body) = request(port, options, PERFETTO);
    assert!(head.contains("Allow-Private-Network: true") && body.is_empty());
    let (head, body) = request(port, get, PERFETTO);
    assert!(head.contains("Access-Control-Allow-Origin: https://ui.perfetto.dev\r\n"), "{head}");
    assert!(body == trace);
    let link = format!("https://ui.perfetto.dev/#!/?url=http://127.0.0.1:9001{}\n", &get[4..]);
    server.wait().exited_with(0).stdout_has(&link);
}

#[test]
fn over_ssh_it_gives_the_port_forward_and_any_file_name_makes_a_link() {
    let scratch = Scratch::new();
    scratch.write("my trace#1.json", "{}");
    let command = trace_command(&scratch, "open").arg("my trace#1.json");
    let (server, port, secret) = serve(command.env("SSH_TTY", "/dev/pts/0").env("USER", "user"));
    assert_eq!(request(port, &format!("GET /{secret}/my_trace_1.json"), PERFETTO).1, b"{}");
    let forward = format!("ssh -N -L 9001:127.0.0.1:{port} user@");
    server.wait().exited_with(0).stdout_has(&forward).stdout_has("/my_trace_1.json\n");
}

#[test]
fn ranks_without_a_common_trace_get_one() {
    let scratch = Scratch::new();
    for (rank, name) in [(0, "first rank's range"), (1, "second rank's range")] {
        let origin = Origin { rank: Some(rank), rank_count: Some(2), ..Origin::default() };
        record(
            &scratch,
            &format!("out/recording-{rank}.rocsys"),
            origin,
            &[(name, 1)],
            Exit::Code(0),
        );
    }
    let (server, port, secret) = serve(trace_command(&scratch, "open out"));
    let trace = scratch.write(
        "got.proto",
        request(port, &format!("GET /{secret}/perfetto-trace.proto"), PERFETTO).1,
    );
    server.wait().exited_with(0);
    let [names] = need!(query(
        trace,
        ["select name from slice where category = 'rocm_marker_api' order by name"]
    ));
    assert_eq!(names.lines(), ["first rank's range", "second rank's range"]);
}

#[test]
fn the_trace_of_an_earlier_run_is_not_served() {
    let scratch = Scratch::new();
    let stale = File::create(scratch.write("out/perfetto-trace.proto", "")).unwrap();
    stale.set_modified(std::time::UNIX_EPOCH).unwrap();
    record_plain(&scratch, "out/recording.rocsys", &[("step", 1)]);
    let (server, port, secret) = serve(trace_command(&scratch, "open out"));
    assert!(!request(port, &format!("GET /{secret}/perfetto-trace.proto"), PERFETTO).1.is_empty());
    server.wait().exited_with(0).stderr_has("making a trace");
}

#[test]
fn a_port_in_use_is_an_error_with_a_way_out() {
    let scratch = Scratch::new();
    scratch.write("trace.proto", "x");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let line = format!("open trace.proto --port {}", taken.local_addr().unwrap().port());
    trace_command(&scratch, &line).run().exited_with(2).stderr_has("--port 0");
}
