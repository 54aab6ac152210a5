//! A web server on loopback that takes what an export posts.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Post {
    /// The request line and the headers.
    pub head: String,
    pub body: Vec<u8>,
}

type Judge = dyn Fn(&Post) -> u16 + Send + Sync;

/// It serves until the test's process ends.
pub struct Webhook {
    address: SocketAddr,
    posts: Arc<Mutex<Vec<(Post, u16)>>>,
}

impl Post {
    /// Reads one request, unless the stream ends first.
    pub fn read(from: &mut impl BufRead) -> Option<Self> {
        let mut post = Self { head: String::new(), body: Vec::new() };
        while !post.head.ends_with("\r\n\r\n") {
            from.read_line(&mut post.head).ok().filter(|&length| length > 0)?;
        }
        post.body = vec![0; post.header("Content-Length")?.parse().ok()?];
        from.read_exact(&mut post.body).ok().map(|()| post)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub fn lines(&self) -> Vec<Value> {
        self.body.lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect()
    }
}

impl Webhook {
    /// `judge` gives the status for each request.
    pub fn start(
        tls: Option<ServerConfig>,
        judge: impl Fn(&Post) -> u16 + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let webhook = Self { address: listener.local_addr().unwrap(), posts: Arc::default() };
        let (posts, tls, judge) = (webhook.posts.clone(), tls.map(Arc::new), Arc::new(judge));
        thread::spawn(move || {
            for socket in listener.incoming().map_while(Result::ok) {
                let (posts, tls, judge) = (posts.clone(), tls.clone(), judge.clone());
                thread::spawn(move || match tls.map(|it| ServerConnection::new(it).unwrap()) {
                    Some(tls) => serve(StreamOwned::new(tls, socket), &*judge, &posts),
                    None => serve(socket, &*judge, &posts),
                });
            }
        });
        webhook
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Every request that was answered with 200, in order.
    pub fn taken(&self) -> Vec<Post> {
        let posts = self.posts.lock().unwrap();
        posts.iter().filter(|(_, status)| *status == 200).map(|(post, _)| post.clone()).collect()
    }
}

fn serve(stream: impl Read + Write, judge: &Judge, posts: &Mutex<Vec<(Post, u16)>>) {
    let mut stream = BufReader::new(stream);
    while let Some(post) = Post::read(&mut stream) {
        let status = judge(&post);
        posts.lock().unwrap().push((post, status));
        let answer = format!("HTTP/1.1 {status} Judged\r\nContent-Length: 0\r\n\r\n");
        stream.get_mut().write_all(answer.as_bytes()).ok();
    }
}
