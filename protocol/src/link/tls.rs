//! TLS: the cluster's own certificates, which every node shows and demands, and whom to trust
//! outside it.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::{
    ClientConfig, ConfigBuilder, RootCertStore, ServerConfig, WantsVerifier,
    client::verify_server_name,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
    server::{ParsedCertificate, WebPkiClientVerifier, danger::ClientCertVerifier},
};
use rustls_platform_verifier::Verifier;

/// The name in every node's certificate: the CA is what is trusted, not an address.
pub const NODE_NAME: &str = "node.hexhail.internal";
/// The name that phones are told, which only a gateway's certificate has as well.
pub const GATEWAY_NAME: &str = "gateway.hexhail.internal";

const ALPN: &[u8] = b"hexhail-link/2";

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot make a certificate: {0}")]
    Generate(#[from] rcgen::Error),
    #[error("not a PEM certificate or key: {0}")]
    Pem(#[from] rustls::pki_types::pem::Error),
    #[error("the certificate or key is unusable: {0}")]
    Unusable(#[from] rustls::Error),
    #[error("the CA is unusable: {0}")]
    Ca(#[from] rustls::server::VerifierBuilderError),
    #[error("the key is not that of this CA, or `hexhail init` did not make the CA")]
    OtherCa,
}

/// What a node needs to join a cluster, as PEM.
#[derive(Clone)]
pub struct NodeKeys {
    pub ca: String,
    pub cert: String,
    pub key: String,
}

impl NodeKeys {
    /// A new CA and a node certificate from it. Also returns the CA's key, which no node needs.
    pub fn generate() -> Result<(Self, String), TlsError> {
        let ca = CertifiedIssuer::self_signed(ca_params(), new_key()?)?;
        let ca_key = ca.key().serialize_pem();
        Ok((Self::issue(ca.pem(), &ca_key, false)?, ca_key))
    }

    /// A new key and certificate for a further node, from a CA that [`Self::generate`] made.
    pub fn issue(ca: String, ca_key: &str, for_gateway: bool) -> Result<Self, TlsError> {
        let names = [NODE_NAME].into_iter().chain(for_gateway.then_some(GATEWAY_NAME));
        let mut node = CertificateParams::new(names.map(String::from).collect::<Vec<_>>())?;
        node.distinguished_name.push(DnType::CommonName, NODE_NAME);
        node.use_authority_key_identifier_extension = true;
        node.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let key = new_key()?;
        let cert = node.signed_by(&key, &Issuer::new(ca_params(), KeyPair::from_pem(ca_key)?))?;
        let verdict = nodes_only(&ca)?.verify_client_cert(cert.der(), &[], UnixTime::now());
        verdict.or(Err(TlsError::OtherCa))?;
        Ok(Self { ca, cert: cert.pem(), key: key.serialize_pem() })
    }

    /// Whether the certificate has [`GATEWAY_NAME`].
    pub fn is_for_gateway(&self) -> bool {
        let has_name = || {
            let cert = CertificateDer::from_pem_slice(self.cert.as_bytes()).ok()?;
            let cert = ParsedCertificate::try_from(&cert).ok()?;
            verify_server_name(&cert, &GATEWAY_NAME.try_into().ok()?).ok()
        };
        has_name().is_some()
    }

    pub(super) fn server(&self) -> Result<ServerConfig, TlsError> {
        let mut config = server_builder()?
            .with_client_cert_verifier(nodes_only(&self.ca)?)
            .with_single_cert(chain(&self.cert)?, private_key(&self.key)?)?;
        config.alpn_protocols = vec![ALPN.to_vec()];
        Ok(config)
    }

    pub(super) fn client(&self) -> Result<ClientConfig, TlsError> {
        let mut config = client_builder()?
            .with_root_certificates(roots(&self.ca)?)
            .with_client_auth_cert(chain(&self.cert)?, private_key(&self.key)?)?;
        config.alpn_protocols = vec![ALPN.to_vec()];
        Ok(config)
    }
}

/// A node's certificate names its CA by these, so they never change.
fn ca_params() -> CertificateParams {
    let mut ca = CertificateParams::default();
    ca.distinguished_name.push(DnType::CommonName, "Hexhail cluster CA");
    ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    ca
}

fn nodes_only(ca: &str) -> Result<Arc<dyn ClientCertVerifier>, TlsError> {
    Ok(WebPkiClientVerifier::builder_with_provider(Arc::new(roots(ca)?), provider()).build()?)
}

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but is what quinn, rcgen and sqlx share"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub fn server_builder() -> Result<ConfigBuilder<ServerConfig, WantsVerifier>, TlsError> {
    Ok(ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?)
}

pub fn client_builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, TlsError> {
    Ok(ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?)
}

/// For calls to a server outside the cluster: the machine's roots, and those in `extra`. Calls
/// that are not `secure` trust nobody, so that they work on a machine with no roots.
pub fn outward(secure: bool, extra: Option<&str>) -> Result<ClientConfig, TlsError> {
    let builder = client_builder()?;
    if !secure {
        return Ok(builder.with_root_certificates(RootCertStore::empty()).with_no_client_auth());
    }
    let extra = extra.map(chain).transpose()?;
    if extra.as_ref().is_some_and(Vec::is_empty) {
        return Err(rustls::pki_types::pem::Error::NoItemsFound.into());
    }
    let verifier = Verifier::new_with_extra_roots(extra.unwrap_or_default(), provider())?;
    Ok(builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth())
}

/// P-256, whose handshakes cost a fraction of those of rcgen's default curve.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

pub fn chain(pem: &str) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    Ok(CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?)
}

pub fn private_key(pem: &str) -> Result<PrivateKeyDer<'static>, TlsError> {
    Ok(PrivateKeyDer::from_pem_slice(pem.as_bytes())?)
}

pub fn roots(pem: &str) -> Result<RootCertStore, TlsError> {
    let mut roots = RootCertStore::empty();
    chain(pem)?.into_iter().try_for_each(|cert| roots.add(cert))?;
    Ok(roots)
}
