/* The only program that has the private keys. It signs digests, and tells what is public about a key.
 * It neither decrypts nor signs without padding, so a caller cannot use it to read recorded traffic. */
#include <difc.h>
#include <openssl/core_names.h>
#include <openssl/ec.h>
#include <openssl/pem.h>
#include <openssl/rsa.h>
#include <openssl/x509.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "protocol.h"

enum { MAX_KEYS = 64 };

static struct key {
    EVP_PKEY *pair;
    bool is_rsa;
    /* The start of the SHA-256 of its public half. */
    uint32_t id;
    /* Its file's name, up to the last dot. */
    const char *label;
    size_t label_size;
} keys[MAX_KEYS];

struct value {
    size_t size;
    unsigned char bytes[MAX_VALUE];
};

/* The last byte of a handle is its position. */
static const struct key *key_at(CK_OBJECT_HANDLE object) {
    CK_OBJECT_HANDLE index = (object % 256 - 1) / 2;
    return index < MAX_KEYS && keys[index].pair ? &keys[index] : NULL;
}

static const struct key *key_of(CK_OBJECT_HANDLE object) {
    const struct key *key = key_at(object);
    return key && key->id == object / 256 ? key : NULL;
}

static int answer(difc_reply *reply, CK_RV status, const struct value *value) {
    return difc_reply_append(reply, &status, sizeof status) ||
           difc_reply_append(reply, value->bytes, status == CKR_OK ? value->size : 0);
}

/* ---- Attributes ---- */

static CK_RV set(struct value *value, const void *bytes, size_t size) {
    if (size > sizeof value->bytes) return CKR_FUNCTION_FAILED;
    memcpy(value->bytes, bytes, value->size = size);
    return CKR_OK;
}

#define SET(type, content) set(value, &(type){content}, sizeof(type))

/* Frees `der`. */
static CK_RV set_der(struct value *value, unsigned char *der, int size) {
    CK_RV status = size > 0 ? set(value, der, (size_t)size) : CKR_ATTRIBUTE_TYPE_INVALID;
    OPENSSL_free(der);
    return status;
}

static CK_RV set_number(struct value *value, const struct key *key, const char *name) {
    BIGNUM *number = NULL;
    if (!EVP_PKEY_get_bn_param(key->pair, name, &number)) return CKR_ATTRIBUTE_TYPE_INVALID;
    value->size = (size_t)BN_bn2bin(number, value->bytes); /* `load` has checked the key's size */
    BN_free(number);
    return CKR_OK;
}

static CK_RV set_curve(struct value *value, const struct key *key) {
    unsigned char *der = NULL;
    int size = key->is_rsa ? 0 : i2d_KeyParams(key->pair, &der);
    return set_der(value, der, size);
}

static CK_RV set_point(struct value *value, const struct key *key) {
    unsigned char *point = NULL, *der = NULL;
    int size = key->is_rsa ? 0 : (int)EVP_PKEY_get1_encoded_public_key(key->pair, &point);
    ASN1_OCTET_STRING *string = ASN1_OCTET_STRING_new();
    size = size && string && ASN1_OCTET_STRING_set(string, point, size) ? i2d_ASN1_OCTET_STRING(string, &der) : 0;
    ASN1_OCTET_STRING_free(string);
    OPENSSL_free(point);
    return set_der(value, der, size);
}

static CK_RV describe(const struct attribute_request *request, struct value *value) {
    const struct key *key = request->type == HANDLE_AT_POSITION ? key_at(request->object) : key_of(request->object);
    bool is_private = request->object % 2;
    if (!key) return CKR_OBJECT_HANDLE_INVALID;
    switch (request->type) {
    case HANDLE_AT_POSITION: return SET(CK_OBJECT_HANDLE, (CK_OBJECT_HANDLE)key->id * 256 + request->object % 256);
    case CKA_CLASS: return SET(CK_OBJECT_CLASS, is_private ? CKO_PRIVATE_KEY : CKO_PUBLIC_KEY);
    case CKA_KEY_TYPE: return SET(CK_KEY_TYPE, key->is_rsa ? CKK_RSA : CKK_EC);
    case CKA_ID: return SET(uint32_t, key->id);
    case CKA_LABEL: return set(value, key->label, key->label_size);
    case CKA_TOKEN: return SET(CK_BBOOL, CK_TRUE);
    case CKA_SIGN:
    case CKA_SENSITIVE: return SET(CK_BBOOL, is_private);
    case CKA_PRIVATE:
    case CKA_DECRYPT:
    case CKA_EXTRACTABLE:
    case CKA_ALWAYS_AUTHENTICATE: return SET(CK_BBOOL, CK_FALSE);
    case CKA_MODULUS_BITS:
        return key->is_rsa ? SET(CK_ULONG, (CK_ULONG)EVP_PKEY_get_bits(key->pair)) : CKR_ATTRIBUTE_TYPE_INVALID;
    case CKA_MODULUS: return set_number(value, key, OSSL_PKEY_PARAM_RSA_N);
    case CKA_PUBLIC_EXPONENT: return set_number(value, key, OSSL_PKEY_PARAM_RSA_E);
    case CKA_EC_PARAMS: return set_curve(value, key);
    case CKA_EC_POINT: return set_point(value, key);
    default: return CKR_ATTRIBUTE_TYPE_INVALID;
    }
}

static int attribute(void *context, const void *bytes, size_t size, difc_reply *reply) {
    (void)context;
    struct attribute_request request;
    struct value value;
    if (size != sizeof request) return 1;
    memcpy(&request, bytes, size);
    return answer(reply, describe(&request, &value), &value);
}

/* ---- Signatures ---- */

static bool use_pss(EVP_PKEY_CTX *context, const CK_RSA_PKCS_PSS_PARAMS *pss) {
    const EVP_MD *hash = pss->hashAlg == CKM_SHA256 && pss->mgf == CKG_MGF1_SHA256   ? EVP_sha256()
                         : pss->hashAlg == CKM_SHA384 && pss->mgf == CKG_MGF1_SHA384 ? EVP_sha384()
                         : pss->hashAlg == CKM_SHA512 && pss->mgf == CKG_MGF1_SHA512 ? EVP_sha512()
                                                                                     : NULL;
    return hash && pss->sLen <= MAX_VALUE && EVP_PKEY_CTX_set_rsa_padding(context, RSA_PKCS1_PSS_PADDING) > 0 &&
           EVP_PKEY_CTX_set_signature_md(context, hash) > 0 &&
           EVP_PKEY_CTX_set_rsa_pss_saltlen(context, (int)pss->sLen) > 0;
}

/* OpenSSL gives an ECDSA signature in DER, and PKCS #11 its two numbers side by side. */
static bool flatten(struct value *signature, const struct key *key) {
    int half = (EVP_PKEY_get_bits(key->pair) + 7) / 8;
    const unsigned char *der = signature->bytes;
    ECDSA_SIG *numbers = d2i_ECDSA_SIG(NULL, &der, (long)signature->size);
    bool fits = numbers && BN_bn2binpad(ECDSA_SIG_get0_r(numbers), signature->bytes, half) > 0 &&
                BN_bn2binpad(ECDSA_SIG_get0_s(numbers), signature->bytes + half, half) > 0;
    ECDSA_SIG_free(numbers);
    signature->size = 2 * (size_t)half;
    return fits;
}

static CK_RV make_signature(const struct sign_request *request, size_t digest_size, struct value *signature) {
    const struct key *key = key_of(request->object);
    bool is_pss = request->mechanism == CKM_RSA_PKCS_PSS;
    if (!key || request->object % 2 == 0) return CKR_KEY_HANDLE_INVALID;
    if (key->is_rsa ? !is_pss && request->mechanism != CKM_RSA_PKCS : request->mechanism != CKM_ECDSA)
        return CKR_MECHANISM_INVALID;

    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_pkey(NULL, key->pair, NULL);
    signature->size = sizeof signature->bytes;
    CK_RV status = CKR_OK;
    if (!context || EVP_PKEY_sign_init(context) <= 0) status = CKR_FUNCTION_FAILED;
    else if (is_pss && !use_pss(context, &request->pss)) status = CKR_MECHANISM_PARAM_INVALID;
    else if (EVP_PKEY_sign(context, signature->bytes, &signature->size, request->digest, digest_size) <= 0)
        status = CKR_DATA_LEN_RANGE;
    else if (!key->is_rsa && !flatten(signature, key)) status = CKR_FUNCTION_FAILED;
    EVP_PKEY_CTX_free(context);
    return status;
}

static int sign(void *context, const void *bytes, size_t size, difc_reply *reply) {
    (void)context;
    const size_t head = offsetof(struct sign_request, digest);
    struct sign_request request;
    struct value signature;
    if (size < head || size > sizeof request) return 1;
    memcpy(&request, bytes, size);
    return answer(reply, make_signature(&request, size - head, &signature), &signature);
}

/* ---- Starting ---- */

static _Noreturn void die(const char *subject, const char *problem) {
    fprintf(stderr, "signer: %s: %s\n", subject, problem);
    exit(1);
}

static struct key load(const char *path) {
    FILE *file = fopen(path, "r");
    if (!file) die(path, "cannot open it");
    EVP_PKEY *pair = PEM_read_PrivateKey(file, NULL, NULL, "");
    fclose(file);
    if (!pair) die(path, "it is no private key in PEM, or has a passphrase");
    bool is_rsa = EVP_PKEY_is_a(pair, "RSA");
    if ((!is_rsa && !EVP_PKEY_is_a(pair, "EC")) || EVP_PKEY_get_size(pair) > MAX_VALUE)
        die(path, "only ECDSA, and RSA of up to 8192 bits, are supported");
    unsigned char *der = NULL, hash[EVP_MAX_MD_SIZE];
    int size = i2d_PUBKEY(pair, &der);
    if (size <= 0 || !EVP_Digest(der, (size_t)size, hash, NULL, EVP_sha256(), NULL)) die(path, "cannot hash it");
    OPENSSL_free(der);
    uint32_t id;
    memcpy(&id, hash, sizeof id);
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path, *dot = strrchr(name, '.');
    return (struct key){pair, is_rsa, id, name, dot ? (size_t)(dot - name) : strlen(name)};
}

int main(int argc, char **argv) {
    if (argc < 2 || argc > MAX_KEYS + 1) die("usage", "signer KEY.pem..., with at most 64 keys");
    for (int index = 1; index < argc; index++) keys[index - 1] = load(argv[index]);
    const difc_entry entries[] = {{"attribute", attribute}, {"sign", sign}};
    if (difc_serve(entries, 2, NULL) != DIFC_OK) die("cannot serve", difc_last_error());
    return 0;
}
