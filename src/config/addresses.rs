//! Lists of other servers, as people write them. Each error says what was expected.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::{Advertised, Config};
use crate::replica::{MOST_MEMBERS, Number};

pub const PEER_PORT: u16 = 9877;
const MOST_NAME_SERVERS: usize = 32;

fn with_port(text: &str, usual: u16) -> Result<String, &'static str> {
    let Advertised { host, port } = text.trim().parse().map_err(|_| "HOST:PORT")?;
    Ok(format!("{host}:{}", port.unwrap_or(usual)))
}

fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split([';', ',']).map(str::trim).filter(|item| !item.is_empty())
}

pub fn ip(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

pub fn name_servers(text: &str) -> Result<Vec<String>, &'static str> {
    let list: Result<Vec<_>, _> = items(text).map(|it| with_port(it, Config::NAME_SERVER_PORT)).collect();
    let mut list = list
        .ok()
        .filter(|list| list.len() <= MOST_NAME_SERVERS)
        .ok_or("up to 32 of HOST:PORT, separated by `;`")?;
    // Two connections to one would take the registration from each other.
    list.sort();
    list.dedup();
    Ok(list)
}

pub fn peer_address(text: &str) -> Result<String, &'static str> {
    with_port(text, PEER_PORT)
}

pub fn peer(text: &str) -> Result<(Number, String), &'static str> {
    let parts = text.split_once('=').and_then(|(number, address)| {
        Some((number.trim().parse().ok().filter(|&number| number > 0)?, peer_address(address).ok()?))
    });
    parts.ok_or("ID=HOST:PORT, with an id from 1 to 65535")
}

pub fn peers(text: &str) -> Result<BTreeMap<Number, String>, &'static str> {
    let mut peers = BTreeMap::new();
    for (number, address) in items(text).map(peer).collect::<Result<Vec<_>, _>>()? {
        if peers.values().any(|known| *known == address) || peers.insert(number, address).is_some() {
            return Err("each id and each address once");
        }
    }
    Some(peers).filter(|peers| peers.len() <= MOST_MEMBERS).ok_or("at most 9 nodes")
}
