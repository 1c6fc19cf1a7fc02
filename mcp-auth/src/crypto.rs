//! `jsonwebtoken` on `ring`, which TLS has brought already.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::crypto::{CryptoProvider, JwtSigner, JwtVerifier, KeyUtils};
use jsonwebtoken::errors::{ErrorKind, Result};
use jsonwebtoken::signature::{Error as Failed, Signer, Verifier};
use jsonwebtoken::{Algorithm, DecodingKey, DecodingKeyKind, EncodingKey};
use ring::digest::{SHA256, digest};
use ring::rand::SystemRandom;
use ring::signature::{
    self as algorithms, EcdsaKeyPair, Ed25519KeyPair, RsaKeyPair, RsaPublicKeyComponents,
    UnparsedPublicKey,
};

/// Makes sure that `jsonwebtoken` has a provider. One that the program has chosen stays.
pub(crate) fn prepare() {
    static RING: CryptoProvider = CryptoProvider {
        signer_factory: |&algorithm, key| Ok(Box::new(Keyed::new(algorithm, key, key.family())?)),
        verifier_factory: |&algorithm, key| Ok(Box::new(Keyed::new(algorithm, key, key.family())?)),
        key_utils: KeyUtils::new_unimplemented(),
    };
    if CryptoProvider::try_get_default().is_none() {
        _ = RING.install_default();
    }
}

/// The SHA-256 of `bytes` in base64url, which can be kept and compared without giving them away.
pub(crate) fn fingerprint(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, bytes.as_ref()))
}

struct Keyed<K>(Algorithm, K);

impl<K: Clone> Keyed<K> {
    fn new(algorithm: Algorithm, key: &K, family: jsonwebtoken::AlgorithmFamily) -> Result<Self> {
        if algorithm.family() != family {
            return Err(ErrorKind::InvalidAlgorithm.into());
        }
        Ok(Self(algorithm, key.clone()))
    }
}

impl JwtVerifier for Keyed<DecodingKey> {
    fn algorithm(&self) -> Algorithm {
        self.0
    }
}

impl Verifier<Vec<u8>> for Keyed<DecodingKey> {
    fn verify(&self, message: &[u8], signature: &Vec<u8>) -> std::result::Result<(), Failed> {
        let verified = match self.1.kind() {
            DecodingKeyKind::RsaModulusExponent { n, e } => {
                let parameters = match self.0 {
                    Algorithm::RS256 => &algorithms::RSA_PKCS1_2048_8192_SHA256,
                    Algorithm::RS384 => &algorithms::RSA_PKCS1_2048_8192_SHA384,
                    Algorithm::RS512 => &algorithms::RSA_PKCS1_2048_8192_SHA512,
                    Algorithm::PS256 => &algorithms::RSA_PSS_2048_8192_SHA256,
                    Algorithm::PS384 => &algorithms::RSA_PSS_2048_8192_SHA384,
                    Algorithm::PS512 => &algorithms::RSA_PSS_2048_8192_SHA512,
                    _ => return Err(Failed::new()),
                };
                // Some issuers publish the modulus with a sign byte.
                let n = n.strip_prefix(&[0]).unwrap_or(n);
                RsaPublicKeyComponents { n, e }.verify(parameters, message, signature)
            }
            DecodingKeyKind::SecretOrDer(key) => {
                let algorithm: &dyn algorithms::VerificationAlgorithm = match self.0 {
                    Algorithm::ES256 => &algorithms::ECDSA_P256_SHA256_FIXED,
                    Algorithm::ES384 => &algorithms::ECDSA_P384_SHA384_FIXED,
                    Algorithm::EdDSA => &algorithms::ED25519,
                    _ => return Err(Failed::new()),
                };
                UnparsedPublicKey::new(algorithm, key).verify(message, signature)
            }
        };
        verified.map_err(|_| Failed::new())
    }
}

impl JwtSigner for Keyed<EncodingKey> {
    fn algorithm(&self) -> Algorithm {
        self.0
    }
}

impl Signer<Vec<u8>> for Keyed<EncodingKey> {
    fn try_sign(&self, message: &[u8]) -> std::result::Result<Vec<u8>, Failed> {
        let (key, random) = (self.1.as_bytes(), SystemRandom::new());
        let ecdsa = |curve| {
            let pair = EcdsaKeyPair::from_pkcs8(curve, key, &random).ok()?;
            Some(pair.sign(&random, message).ok()?.as_ref().to_vec())
        };
        let rsa = |padding| {
            let pair = RsaKeyPair::from_der(key).ok()?;
            let mut signature = vec![0; pair.public().modulus_len()];
            pair.sign(padding, &random, message, &mut signature).ok().map(|()| signature)
        };
        let signature = match self.0 {
            Algorithm::ES256 => ecdsa(&algorithms::ECDSA_P256_SHA256_FIXED_SIGNING),
            Algorithm::ES384 => ecdsa(&algorithms::ECDSA_P384_SHA384_FIXED_SIGNING),
            Algorithm::RS256 => rsa(&algorithms::RSA_PKCS1_SHA256),
            Algorithm::EdDSA => Ed25519KeyPair::from_pkcs8_maybe_unchecked(key)
                .ok()
                .map(|pair| pair.sign(message).as_ref().to_vec()),
            _ => None,
        };
        signature.ok_or_else(Failed::new)
    }
}
