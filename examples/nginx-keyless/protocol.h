/* What the module asks of the signer. Both run on one machine, so the structures go as they are. */
#include <p11-kit/pkcs11.h>

/* Each key is two objects: key N, from 0, is at the positions 2N + 1 (private) and 2N + 2 (public). Asked of a
 * position, this attribute is the object's handle. That depends on the key too, so that a signer which has come back
 * with another key refuses the old handle. */
#define HANDLE_AT_POSITION CKA_VENDOR_DEFINED

/* For the entry `attribute`. */
struct attribute_request {
    CK_OBJECT_HANDLE object;
    CK_ATTRIBUTE_TYPE type;
};

/* For the entry `sign`. The request ends with the last byte of the digest. */
struct sign_request {
    CK_OBJECT_HANDLE object;
    CK_MECHANISM_TYPE mechanism;
    CK_RSA_PKCS_PSS_PARAMS pss;
    unsigned char digest[128];
};

/* Each reply is a CK_RV. After CKR_OK comes the attribute's value, or the signature. */
enum { MAX_VALUE = 1024 };
