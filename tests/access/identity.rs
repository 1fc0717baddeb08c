//! Tokens from an identity provider, which here is a small one on loopback.

use std::sync::Arc;

use futures_util::future::join_all;
use hexhail_client::Transport;
use hexhail_protocol::Timestamp;
use jsonwebtoken::{Algorithm, EncodingKey, Header, jwk::Jwk};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use crate::{scene::*, support::*};

struct Key {
    header: Header,
    private: EncodingKey,
}

impl Key {
    fn new(kid: &str, algorithm: Algorithm, private: EncodingKey) -> Self {
        Self { header: Header { kid: Some(kid.into()), ..Header::new(algorithm) }, private }
    }

    /// From a file, which guards nothing, because an unoptimised build is slow to make one.
    fn rsa(kid: &str) -> Self {
        Self::new(
            kid,
            Algorithm::RS256,
            EncodingKey::from_rsa_der(include_bytes!("provider-test-key.der")),
        )
    }

    fn elliptic(kid: &str) -> Self {
        let der =
            rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_der();
        Self::new(kid, Algorithm::ES256, EncodingKey::from_ec_der(&der))
    }

    fn public(&self) -> Jwk {
        let mut jwk = Jwk::from_encoding_key(&self.private, self.header.alg).unwrap();
        jwk.common.key_id = self.header.kid.clone();
        jwk
    }

    /// A rider, but for `changes`, in which `null` leaves a claim out.
    fn user(&self, scene: &Scene, changes: Value) -> User {
        let now = Timestamp::now().ms() / 1000;
        let mut claims = json!({
            "iss": "provider", "aud": ["cabs", "shop"], "sub": "eve", "role": "rider", "iat": now, "exp": now + 600,
        });
        let fields = claims.as_object_mut().unwrap();
        fields.extend(changes.as_object().cloned().unwrap());
        fields.retain(|_, value| !value.is_null());
        User {
            token: jsonwebtoken::encode(&self.header, &claims, &self.private).unwrap(),
            ..scene.nobody()
        }
    }
}

#[derive(Default)]
struct Provider {
    body: String,
    fetches: usize,
}

fn jwks(keys: &[&Key]) -> String {
    json!({"keys": keys.iter().map(|key| key.public()).collect::<Vec<_>>()}).to_string()
}

async fn start_with(keys: &[&Key], settings: &[&str]) -> (Scene, Arc<Mutex<Provider>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("identity.jwks_url=http://{}/keys", listener.local_addr().unwrap());
    let provider = Arc::new(Mutex::new(Provider { body: jwks(keys), fetches: 0 }));
    let served = Arc::clone(&provider);
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let mut lines = BufReader::new(&mut socket).lines();
            while lines
                .next_line()
                .await
                .is_ok_and(|line| line.is_some_and(|line| !line.is_empty()))
            {}
            served.lock().fetches += 1;
            let answer =
                format!("HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{}", served.lock().body);
            let _ = socket.write_all(answer.as_bytes()).await;
        }
    });
    let trust = [url.as_str(), "identity.issuer=provider", "identity.audience=cabs"];
    (Scene::start(1, &[&trust, settings].concat()).await, provider)
}

#[tokio::test]
async fn a_providers_token_counts_only_as_far_as_the_settings_trust_it() {
    let (rsa, key) = (Key::rsa("r"), Key::elliptic("e"));
    let settings = [r#"identity.roles=["rider", "driver"]"#, "identity.product_claim=car.kind"];
    let (scene, _) = start_with(&[&rsa, &key], &settings).await;
    let driver =
        rsa.user(&scene, json!({"role": "driver", "car": {"kind": "xl"}, "tags": ["wheelchair"]}));
    assert_eq!(driver.ping(P, json!({})).await, "applied");
    assert_eq!(scene.ops.nearby_ids(P, "&product=xl&tags=wheelchair").await, ["eve"]);
    let client = scene.cluster.client().unwrap().with_token(&driver.token);
    for transport in [Transport::Quic, Transport::WebSocket] {
        client.connect(transport).await.unwrap();
    }

    for (claim, value) in [
        ("iss", json!("other")),
        ("iss", json!(null)),
        ("aud", json!("shop")),
        ("aud", json!(null)),
        ("exp", json!(1)),
        ("role", json!("ops")),
    ] {
        let refused = key.user(&scene, json!({claim: value})).post("/v1/tickets", json!({})).await;
        assert_eq!(refused.refusal(), (401, "unauthorized"), "{claim}");
        assert!(text(&refused.body["detail"]).contains(claim), "{refused:?}");
    }
    let public_as_secret = EncodingKey::from_secret(jwks(&[&key]).as_bytes()).unwrap();
    for other in [Key::elliptic("e"), Key::new("e", Algorithm::HS256, public_as_secret)] {
        assert_eq!(status_of(&other.user(&scene, json!({}))).await, 401);
    }

    let before = key.user(&scene, json!({}));
    assert_eq!(status_of(&before).await, 201);
    scene.revoke("rider", "eve").await;
    let after = key.user(&scene, json!({}));
    assert_eq!([status_of(&before).await, status_of(&after).await], [401, 201]);
}

#[tokio::test]
async fn a_new_key_works_at_once_and_the_last_keys_outlive_the_provider() {
    let [old, new, unknown] = ["old", "new", "unknown"].map(Key::elliptic);
    let (scene, provider) = start_with(&[&old], &[]).await;
    let [old_user, new_user, stranger] =
        [&old, &new, &unknown].map(|key| key.user(&scene, json!({})));
    assert_eq!(status_of(&old_user).await, 201);
    provider.lock().body = jwks(&[&new]);
    assert_eq!([status_of(&new_user).await, status_of(&old_user).await], [201, 401]);

    let fetches = provider.lock().fetches;
    assert_eq!(join_all([&stranger; 50].map(status_of)).await, [401; 50]);
    assert!(provider.lock().fetches <= fetches + 5);

    provider.lock().body = jwks(&[&unknown]) + &" ".repeat(300 << 10);
    assert_eq!(status_of(&stranger).await, 503);
    assert_eq!(status_of(&new.user(&scene, json!({"sub": "unseen"}))).await, 201);
}

#[tokio::test]
async fn a_withdrawn_key_ends_its_tokens_unprompted() {
    let [old, new] = ["old", "new"].map(Key::elliptic);
    let (mut scene, provider) = start_with(&[&old, &new], &["identity.refresh_every=2s"]).await;
    let user = old.user(&scene, json!({}));
    assert_eq!(status_of(&user).await, 201);
    provider.lock().body = jwks(&[&new]);
    let refused = async || (status_of(&user).await == 401).then_some(());
    scene.cluster.until("the token to be refused", refused).await.unwrap();
}
