/* A PKCS #11 module with one token, whose keys are in the domain `signer`. It can find keys, read
 * their public attributes and sign, and needs no PIN: the policy says who may call the signer. */
#include <difc.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "protocol.h"

enum { SLOT = 0, MAX_SESSIONS = 256, MAX_OBJECTS = 128, PATIENCE_MS = 10000 };

static const CK_MECHANISM_TYPE mechanisms[] = {CKM_RSA_PKCS, CKM_RSA_PKCS_PSS, CKM_ECDSA};

/* Opened once. In a process that is forked later, it has a channel of its own. */
static difc_client *signer;
/* The process that called C_Initialize. A fork has to call it again. */
static pid_t initialised_in;

static struct session {
    atomic_bool is_open;
    bool is_finding;
    CK_OBJECT_HANDLE found[MAX_OBJECTS];
    size_t found_count, found_given;
    /* Its `object` is 0 unless a signature has been begun. */
    struct sign_request signing;
} sessions[MAX_SESSIONS];

static struct session *session_of(CK_SESSION_HANDLE handle) {
    return handle - 1 < MAX_SESSIONS && sessions[handle - 1].is_open ? &sessions[handle - 1] : NULL;
}

/* Calls the signer, and puts the value in its reply into `out`, which has room for MAX_VALUE bytes. */
static CK_RV ask(const char *entry, const void *request, size_t request_size, void *out, CK_ULONG *out_size) {
    void *reply;
    size_t size;
    difc_status called = difc_call(signer, entry, request, request_size, &reply, &size);
    /* To ask twice does no harm, and the monitor replaces a signer that has crashed. */
    if (called == DIFC_CRASHED) called = difc_call(signer, entry, request, request_size, &reply, &size);
    if (called != DIFC_OK) {
        fprintf(stderr, "keyless: %s\n", difc_last_error());
        return CKR_DEVICE_ERROR;
    }
    CK_RV status = CKR_DEVICE_ERROR;
    if (size >= sizeof status && size - sizeof status <= MAX_VALUE) {
        memcpy(&status, reply, sizeof status);
        memcpy(out, (char *)reply + sizeof status, *out_size = size - sizeof status);
    }
    free(reply);
    return status;
}

static CK_RV ask_attribute(CK_OBJECT_HANDLE object, CK_ATTRIBUTE_TYPE type, void *out, CK_ULONG *size) {
    return ask("attribute", &(struct attribute_request){object, type}, sizeof(struct attribute_request), out, size);
}

/* The convention for results: with no buffer, or one that is too small, give only the count. */
static CK_RV give(const void *items, CK_ULONG count, size_t item_size, void *out, CK_ULONG *room) {
    if (!room) return CKR_ARGUMENTS_BAD;
    bool fits = count <= *room;
    *room = count;
    if (out && fits) memcpy(out, items, count * item_size);
    return !out || fits ? CKR_OK : CKR_BUFFER_TOO_SMALL;
}

/* Texts are padded with spaces, and have no NUL. */
#define PAD(field, text) (memset(field, ' ', sizeof(field)), memcpy(field, text, strlen(text)))

/* ---- The library, its slot and its token ---- */

static CK_RV close_all_sessions(CK_SLOT_ID slot) {
    if (slot != SLOT) return CKR_SLOT_ID_INVALID;
    for (size_t index = 0; index < MAX_SESSIONS; index++)
        if (sessions[index].is_open) sessions[index].is_open = false;
    return CKR_OK;
}

static CK_RV initialize(void *arguments) {
    (void)arguments;
    if (initialised_in == getpid()) return CKR_CRYPTOKI_ALREADY_INITIALIZED;
    if (!signer && (!(signer = difc_client_open("signer")) || difc_client_set_patience(signer, PATIENCE_MS))) {
        fprintf(stderr, "keyless: %s\n", difc_last_error());
        return CKR_FUNCTION_FAILED;
    }
    initialised_in = getpid();
    return close_all_sessions(SLOT);
}

static CK_RV finalize(void *reserved) {
    (void)reserved;
    difc_client_close(signer);
    signer = NULL;
    initialised_in = 0;
    return close_all_sessions(SLOT);
}

static CK_RV get_info(CK_INFO *info) {
    *info = (CK_INFO){.cryptokiVersion = {2, 40}, .libraryVersion = {1, 0}};
    PAD(info->manufacturerID, "difc");
    PAD(info->libraryDescription, "Keys in a signer domain");
    return CKR_OK;
}

static CK_RV get_slot_list(CK_BBOOL with_token, CK_SLOT_ID *slots, CK_ULONG *count) {
    (void)with_token;
    return give(&(CK_SLOT_ID){SLOT}, 1, sizeof *slots, slots, count);
}

static CK_RV get_slot_info(CK_SLOT_ID slot, CK_SLOT_INFO *info) {
    if (slot != SLOT) return CKR_SLOT_ID_INVALID;
    *info = (CK_SLOT_INFO){.flags = CKF_TOKEN_PRESENT};
    PAD(info->manufacturerID, "difc");
    PAD(info->slotDescription, "signer");
    return CKR_OK;
}

static CK_RV get_token_info(CK_SLOT_ID slot, CK_TOKEN_INFO *info) {
    if (slot != SLOT) return CKR_SLOT_ID_INVALID;
    *info = (CK_TOKEN_INFO){.flags = CKF_TOKEN_INITIALIZED | CKF_WRITE_PROTECTED, .ulMaxSessionCount = MAX_SESSIONS};
    PAD(info->label, "signer");
    PAD(info->manufacturerID, "difc");
    PAD(info->model, "keyless");
    PAD(info->serialNumber, "1");
    PAD(info->utcTime, "");
    return CKR_OK;
}

static CK_RV get_mechanism_list(CK_SLOT_ID slot, CK_MECHANISM_TYPE *types, CK_ULONG *count) {
    if (slot != SLOT) return CKR_SLOT_ID_INVALID;
    return give(mechanisms, sizeof mechanisms / sizeof *mechanisms, sizeof *types, types, count);
}

static bool is_offered(CK_MECHANISM_TYPE type) {
    return type == mechanisms[0] || type == mechanisms[1] || type == mechanisms[2];
}

static CK_RV get_mechanism_info(CK_SLOT_ID slot, CK_MECHANISM_TYPE type, CK_MECHANISM_INFO *info) {
    if (slot != SLOT) return CKR_SLOT_ID_INVALID;
    if (!is_offered(type)) return CKR_MECHANISM_INVALID;
    *info = type == CKM_ECDSA ? (CK_MECHANISM_INFO){256, 521, CKF_SIGN} : (CK_MECHANISM_INFO){2048, 8192, CKF_SIGN};
    return CKR_OK;
}

/* ---- Sessions ---- */

static CK_RV open_session(CK_SLOT_ID slot, CK_FLAGS flags, void *context, CK_NOTIFY notify, CK_SESSION_HANDLE *handle) {
    (void)context, (void)notify;
    if (!signer) return CKR_CRYPTOKI_NOT_INITIALIZED;
    if (slot != SLOT) return CKR_SLOT_ID_INVALID;
    if (flags & CKF_RW_SESSION) return CKR_TOKEN_WRITE_PROTECTED;
    for (size_t index = 0; index < MAX_SESSIONS; index++) {
        if (atomic_exchange(&sessions[index].is_open, true)) continue;
        sessions[index].is_finding = false;
        sessions[index].signing.object = 0;
        *handle = index + 1;
        return CKR_OK;
    }
    return CKR_SESSION_COUNT;
}

static CK_RV close_session(CK_SESSION_HANDLE handle) {
    struct session *session = session_of(handle);
    if (session) session->is_open = false;
    return session ? CKR_OK : CKR_SESSION_HANDLE_INVALID;
}

static CK_RV get_session_info(CK_SESSION_HANDLE handle, CK_SESSION_INFO *info) {
    *info = (CK_SESSION_INFO){.slotID = SLOT, .state = CKS_RO_PUBLIC_SESSION, .flags = CKF_SERIAL_SESSION};
    return session_of(handle) ? CKR_OK : CKR_SESSION_HANDLE_INVALID;
}

/* ---- Objects ---- */

static CK_RV get_attribute_value(CK_SESSION_HANDLE handle, CK_OBJECT_HANDLE object, CK_ATTRIBUTE *wanted, CK_ULONG count) {
    if (!session_of(handle)) return CKR_SESSION_HANDLE_INVALID;
    CK_RV result = CKR_OK;
    for (; count; count--, wanted++) {
        unsigned char value[MAX_VALUE];
        CK_ULONG size;
        CK_RV status = ask_attribute(object, wanted->type, value, &size);
        if (status == CKR_OK) status = give(value, size, 1, wanted->pValue, &wanted->ulValueLen);
        if (status == CKR_OK) continue;
        if (status != CKR_ATTRIBUTE_TYPE_INVALID && status != CKR_BUFFER_TOO_SMALL) return status;
        wanted->ulValueLen = CK_UNAVAILABLE_INFORMATION;
        result = status;
    }
    return result;
}

/* Gives the object at a position. CKR_ATTRIBUTE_TYPE_INVALID means that it has other attributes than these. */
static CK_RV match(CK_ULONG position, const CK_ATTRIBUTE *wanted, CK_ULONG count, CK_OBJECT_HANDLE *object) {
    unsigned char value[MAX_VALUE];
    CK_ULONG size;
    CK_RV status = ask_attribute(position, HANDLE_AT_POSITION, value, &size);
    if (status == CKR_OK) memcpy(object, value, sizeof *object);
    for (; count && status == CKR_OK; count--, wanted++) {
        status = ask_attribute(*object, wanted->type, value, &size);
        if (status == CKR_OK && (size != wanted->ulValueLen || memcmp(value, wanted->pValue, size)))
            status = CKR_ATTRIBUTE_TYPE_INVALID;
    }
    return status;
}

static CK_RV find_objects_init(CK_SESSION_HANDLE handle, CK_ATTRIBUTE *wanted, CK_ULONG count) {
    struct session *session = session_of(handle);
    if (!session) return CKR_SESSION_HANDLE_INVALID;
    if (session->is_finding) return CKR_OPERATION_ACTIVE;
    session->found_count = session->found_given = 0;
    for (CK_ULONG position = 1; position <= MAX_OBJECTS; position++) {
        CK_RV status = match(position, wanted, count, &session->found[session->found_count]);
        if (status == CKR_OBJECT_HANDLE_INVALID) break;
        if (status == CKR_OK) session->found_count++;
        else if (status != CKR_ATTRIBUTE_TYPE_INVALID) return status;
    }
    session->is_finding = true;
    return CKR_OK;
}

static CK_RV find_objects(CK_SESSION_HANDLE handle, CK_OBJECT_HANDLE *objects, CK_ULONG room, CK_ULONG *count) {
    struct session *session = session_of(handle);
    if (!session) return CKR_SESSION_HANDLE_INVALID;
    if (!session->is_finding) return CKR_OPERATION_NOT_INITIALIZED;
    for (*count = 0; *count < room && session->found_given < session->found_count; ++*count)
        objects[*count] = session->found[session->found_given++];
    return CKR_OK;
}

static CK_RV find_objects_final(CK_SESSION_HANDLE handle) {
    struct session *session = session_of(handle);
    if (session) session->is_finding = false;
    return session ? CKR_OK : CKR_SESSION_HANDLE_INVALID;
}

/* ---- Signing ---- */

static CK_RV sign_init(CK_SESSION_HANDLE handle, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key) {
    struct session *session = session_of(handle);
    if (!session) return CKR_SESSION_HANDLE_INVALID;
    if (!key) return CKR_KEY_HANDLE_INVALID;
    if (!is_offered(mechanism->mechanism)) return CKR_MECHANISM_INVALID;
    struct sign_request request = {.object = key, .mechanism = mechanism->mechanism};
    if (request.mechanism == CKM_RSA_PKCS_PSS) {
        if (!mechanism->pParameter || mechanism->ulParameterLen != sizeof request.pss) return CKR_MECHANISM_PARAM_INVALID;
        memcpy(&request.pss, mechanism->pParameter, sizeof request.pss);
    }
    session->signing = request;
    return CKR_OK;
}

static CK_RV sign(CK_SESSION_HANDLE handle, CK_BYTE *digest, CK_ULONG digest_size, CK_BYTE *out, CK_ULONG *room) {
    struct session *session = session_of(handle);
    if (!session) return CKR_SESSION_HANDLE_INVALID;
    struct sign_request *request = &session->signing;
    if (!request->object) return CKR_OPERATION_NOT_INITIALIZED;
    unsigned char signature[MAX_VALUE];
    CK_ULONG size;
    CK_RV status = CKR_DATA_LEN_RANGE;
    if (digest_size <= sizeof request->digest) {
        memcpy(request->digest, digest, digest_size);
        status = ask("sign", request, offsetof(struct sign_request, digest) + digest_size, signature, &size);
    }
    if (status == CKR_OK) status = give(signature, size, 1, out, room);
    /* A caller that has learnt only the size may call again. */
    if (status != CKR_BUFFER_TOO_SMALL && (status != CKR_OK || out)) request->object = 0;
    return status;
}

/* ---- The table ---- */

static CK_RV not_supported(void) { return CKR_FUNCTION_NOT_SUPPORTED; }

static CK_FUNCTION_LIST functions = {
    .version = {2, 40},
    .C_Initialize = initialize,
    .C_Finalize = finalize,
    .C_GetInfo = get_info,
    .C_GetFunctionList = C_GetFunctionList,
    .C_GetSlotList = get_slot_list,
    .C_GetSlotInfo = get_slot_info,
    .C_GetTokenInfo = get_token_info,
    .C_GetMechanismList = get_mechanism_list,
    .C_GetMechanismInfo = get_mechanism_info,
    .C_OpenSession = open_session,
    .C_CloseSession = close_session,
    .C_CloseAllSessions = close_all_sessions,
    .C_GetSessionInfo = get_session_info,
    .C_GetAttributeValue = get_attribute_value,
    .C_FindObjectsInit = find_objects_init,
    .C_FindObjects = find_objects,
    .C_FindObjectsFinal = find_objects_final,
    .C_SignInit = sign_init,
    .C_Sign = sign,
};

/* The standard allows no NULL in the table. Under Linux's calling conventions a function may ignore its arguments. */
__attribute__((constructor)) static void fill_table(void) {
    CK_RV (*function)(void);
    for (char *place = (char *)&functions.C_Initialize; place < (char *)(&functions + 1); place += sizeof function) {
        memcpy(&function, place, sizeof function);
        if (!function) memcpy(place, &(CK_RV(*)(void)){not_supported}, sizeof function);
    }
}

CK_RV C_GetFunctionList(CK_FUNCTION_LIST **list) {
    *list = &functions;
    return CKR_OK;
}
