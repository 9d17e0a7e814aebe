//! TLS 1.3 for both ends: a hub's certificate, and a client's check of it against its invites.

use std::{path::Path, sync::Arc};

use ::aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_STANDARD};
use fluxline_model::sync::Mutex;
use fluxline_model::{OnPath, Result, error};
use tokio_rustls::rustls::{
    self, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{CryptoProvider, aws_lc_rs, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};

use crate::{
    secret::{sha256, write_private},
    typed::as_seen,
};

fn provider() -> Arc<CryptoProvider> {
    use aws_lc_rs::cipher_suite::*;
    // AES-128 comes first as the fastest.
    let cipher_suites = vec![aes_128(), TLS13_AES_256_GCM_SHA384, TLS13_CHACHA20_POLY1305_SHA256];
    Arc::new(CryptoProvider { cipher_suites, ..aws_lc_rs::default_provider() })
}

/// Only ring uses the vector AES instructions on processors without AVX-512.
fn aes_128() -> rustls::SupportedCipherSuite {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("vaes") && !is_x86_feature_detected!("avx512f") {
        return rustls::crypto::ring::cipher_suite::TLS13_AES_128_GCM_SHA256;
    }
    aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256
}

/// What a hub proves itself with.
pub struct Identity {
    pub config: Arc<ServerConfig>,
    pub fingerprint: String,
    /// The public key's hash, as curl's `--pinnedpubkey` takes it.
    pub pin: String,
}

impl Identity {
    /// The hub's own certificate, made on first use and kept in `state`.
    pub fn own(state: &Path) -> Result<Self> {
        let path = state.join("identity.pem");
        if !path.exists() {
            let made = rcgen::generate_simple_self_signed(["fluxline".to_owned()])
                .map_err(|cause| error!(Storage, "cannot make a certificate: {cause}"))?;
            write_private(&path, &(made.cert.pem() + &made.signing_key.serialize_pem()))?;
        }
        Self::load(&path, &path)
    }

    /// From PEM files: the chain, leaf first, and its key.
    pub fn load(chain: &Path, key: &Path) -> Result<Self> {
        let unusable = |path: &Path, what: &str| {
            error!(Invalid, "{} holds no {what}; give an unencrypted PEM file", path.display())
        };
        let certificates = CertificateDer::pem_slice_iter(&read_pem(chain)?)
            .collect::<std::result::Result<Vec<_>, _>>()
            .unwrap_or_default();
        let leaf = certificates.first().ok_or_else(|| unusable(chain, "certificate"))?;
        let parsed =
            ParsedCertificate::try_from(leaf).map_err(|_| unusable(chain, "certificate"))?;
        let hash = digest(&SHA256, &parsed.subject_public_key_info());
        let (fingerprint, pin) =
            (sha256(leaf), format!("sha256//{}", BASE64_STANDARD.encode(hash)));
        let private = PrivateKeyDer::from_pem_slice(&read_pem(key)?)
            .map_err(|_| unusable(key, "private key"))?;
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .and_then(|builder| {
                builder.with_no_client_auth().with_single_cert(certificates, private)
            })
            .map_err(|cause| unusable(key, &format!("key for {} ({cause})", chain.display())))?;
        config.send_tls13_tickets = 0;
        Ok(Self { config: Arc::new(config), fingerprint, pin })
    }
}

/// rustls skips a marker that does not begin its line, as after a byte-order mark, or where `cat`
/// has joined a file that lacks its last line end to the next.
fn read_pem(path: &Path) -> Result<Vec<u8>> {
    let bytes = std::fs::read(path).on("read", path)?;
    let text = as_seen(&String::from_utf8_lossy(&bytes));
    Ok(text.replace("-----BEGIN ", "\n-----BEGIN ").replace("-----END ", "\n-----END ").into())
}

/// How a hub was recognised, or why not.
#[derive(Clone, Debug)]
pub(crate) enum Verdict {
    Pinned(String),
    SystemTrusts,
    Refused(String),
}

/// Checks one connection's certificate, and keeps the verdict.
pub(crate) struct Trust {
    fingerprints: Vec<String>,
    /// Whether an invite names this host, leaving the check to the system's authorities.
    by_system: bool,
    provider: Arc<CryptoProvider>,
    pub verdict: Mutex<Option<Verdict>>,
}

/// rustls asks for this.
impl std::fmt::Debug for Trust {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Trust").field(&self.fingerprints).finish()
    }
}

impl Trust {
    pub fn new(fingerprints: Vec<String>, by_system: bool) -> Arc<Self> {
        Arc::new(Self { fingerprints, by_system, provider: provider(), verdict: Mutex::default() })
    }

    pub fn config(self: &Arc<Self>) -> Result<Arc<ClientConfig>> {
        let builder = ClientConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(|cause| error!(Invalid, "TLS: {cause}"))?;
        let builder = builder.dangerous().with_custom_certificate_verifier(self.clone());
        Ok(Arc::new(builder.with_no_client_auth()))
    }
}

type Checked<T> = std::result::Result<T, rustls::Error>;

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Checked<ServerCertVerified> {
        let fingerprint = sha256(leaf);
        let verdict = if self.fingerprints.contains(&fingerprint) {
            Verdict::Pinned(fingerprint)
        } else if self.by_system {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            let built =
                WebPkiServerVerifier::builder_with_provider(roots.into(), self.provider.clone());
            let checked = built.build().map_err(|cause| cause.to_string()).and_then(|system| {
                system.verify_server_cert(leaf, chain, name, ocsp, now).map_err(|c| c.to_string())
            });
            checked.map_or_else(
                |cause| Verdict::Refused(format!("{cause}; SSL_CERT_FILE can name its authority")),
                |_| Verdict::SystemTrusts,
            )
        } else {
            Verdict::Refused(format!(
                "its fingerprint, {fingerprint}, is in none of your invites; get this hub's invite \
                 and run `fluxline login FILE`, or set FLUXLINE_INVITE"
            ))
        };
        match self.verdict.lock().insert(verdict) {
            Verdict::Refused(_) => Err(rustls::CertificateError::UnknownIssuer.into()),
            _ => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        verify_tls13_signature(
            message,
            leaf,
            signed,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
