//! Good logins, with frames that are changed, dropped, repeated or put in, through the exchange.

use fastrand::Rng;

use super::*;
use crate::serve::kafka::login::exchange::{Exchange, Step};
use crate::serve::kafka::login::users::{Passwords, Users};

const LOGINS: usize = 3000;
const NONCE: &str = "xyz";

/// The frames of a login that succeeds, without their lengths.
struct Script {
    frames: Vec<Vec<u8>>,
    /// The part of the last frame that only someone with the password could send.
    secret: Vec<u8>,
}

fn frame<R: Request>(version: i16, request: R) -> Vec<u8> {
    request.to_frame(version, 7, "c").unwrap().split_off(4)
}

fn scripts(users: &Users, mechanism: Mechanism) -> [Script; 4] {
    let first = first_message(mechanism, "ada", PASSWORD);
    let (mut messages, mut secret) = (vec![first.clone()], PASSWORD.to_owned());
    if let Mechanism::Scram(hash) = mechanism {
        let mut exchange = Exchange::new(users, &Mechanism::ALL, NONCE.into());
        exchange.take(frame(0, handshake(mechanism.name())).into()).unwrap();
        let Ok(Step::Reply(reply)) = exchange.take(first.clone().into()) else { panic!() };
        let challenge = str::from_utf8(&reply[4..]).unwrap();
        let key = stretched(hash, PASSWORD, challenge);
        secret = proof(hash, &key, &first, challenge, field(challenge, "r=")).0;
        messages.push(secret.clone());
    }
    [None, Some(0), Some(1), Some(2)].map(|wrapping: Wrapping| {
        let mut frames = vec![
            frame(3, ApiVersionsRequest::default()),
            frame(wrapping.is_some().into(), handshake(mechanism.name())),
        ];
        frames.extend(messages.iter().map(|message| match wrapping {
            Some(version) => frame(version, saying(message)),
            None => message.clone().into(),
        }));
        Script { frames, secret: secret.clone().into() }
    })
}

fn mutate(frames: &mut Vec<Vec<u8>>, other: &Script, random: &mut Rng) {
    let which = random.usize(..frames.len());
    let at = random.usize(..=frames[which].len());
    match random.u8(..7) {
        0 if frames.len() > 1 => _ = frames.remove(which),
        1 => frames.insert(which, frames[which].clone()),
        2 => frames.insert(which, random.choice(&other.frames[..2]).unwrap().clone()),
        3 => frames[which].truncate(at),
        4 => frames[which].insert(at, *random.choice(b"\0,=\xffnrpc").unwrap()),
        _ => frames[which].iter_mut().skip(at).take(1).for_each(|it| *it ^= 1 << random.u8(..8)),
    }
}

#[test]
fn no_frames_panic_the_exchange_and_none_get_in_without_the_password() {
    let mut passwords = Passwords::default();
    passwords.add("ada", PASSWORD).unwrap();
    let users = Users::derive(&passwords, [7; 32]);
    let scripts = Vec::from_iter(Mechanism::ALL.into_iter().flat_map(|it| scripts(&users, it)));
    let (mut random, mut admitted) = (Rng::with_seed(1), 0);
    for login in 0..LOGINS {
        let script = random.choice(&scripts).unwrap();
        let mut frames = script.frames.clone();
        for _ in 0..random.u8(1..4) {
            mutate(&mut frames, random.choice(&scripts).unwrap(), &mut random);
        }
        let mut exchange = Exchange::new(&users, &Mechanism::ALL, NONCE.into());
        for frame in frames {
            match exchange.take(frame.clone().into()) {
                Ok(Step::TellVersions | Step::Reply(_)) => continue,
                Ok(Step::Admit(_)) => {
                    assert!(
                        memchr::memmem::find(&frame, &script.secret).is_some(),
                        "login {login}"
                    );
                    admitted += 1;
                }
                Err(denial) => assert!(!denial.reason.contains("ssword, "), "{denial:?}"),
            }
            break;
        }
    }
    assert!((LOGINS / 20..LOGINS / 2).contains(&admitted), "{admitted} were let in");
}
