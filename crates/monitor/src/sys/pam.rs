//! PAM, loaded when a policy asks for it, so that difc builds and runs without it.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr;
use std::sync::OnceLock;

const SUCCESS: c_int = 0;
const CONVERSATION_FAILED: c_int = 19;
const PROMPT_ECHO_OFF: c_int = 1;
const PROMPT_ECHO_ON: c_int = 2;
const SILENT: c_int = 0x8000;
const DISALLOW_NULL_AUTHTOK: c_int = 1;
const USER: c_int = 2;

#[repr(C)]
struct Message {
    style: c_int,
    text: *const c_char,
}

#[repr(C)]
struct Response {
    text: *mut c_char,
    code: c_int,
}

#[repr(C)]
struct Conversation {
    converse: unsafe extern "C" fn(c_int, *const &Message, &mut *mut Response, &Answers) -> c_int,
    answers: *const c_void,
}

struct Answers<'a> {
    user: &'a CStr,
    secret: &'a CStr,
}

type Handle = *mut c_void;
type Start =
    unsafe extern "C" fn(*const c_char, *const c_char, &Conversation, &mut Handle) -> c_int;
type Step = unsafe extern "C" fn(Handle, c_int) -> c_int;
type GetItem = unsafe extern "C" fn(Handle, c_int, &mut *const c_char) -> c_int;
type Describe = unsafe extern "C" fn(Handle, c_int) -> *const c_char;

#[derive(Debug)]
pub(crate) struct Pam {
    start: Start,
    authenticate: Step,
    check_account: Step,
    get_item: GetItem,
    describe: Describe,
    end: Step,
}

impl Pam {
    /// `None` if it is not installed.
    pub(crate) fn get() -> Option<&'static Self> {
        static LOADED: OnceLock<Option<Pam>> = OnceLock::new();
        LOADED.get_or_init(Self::load).as_ref()
    }

    fn load() -> Option<Self> {
        /// # Safety
        /// `F` must be the type of the function of that name.
        unsafe fn function<F>(name: &CStr) -> Option<F> {
            // SAFETY: a C string. The global scope honours preloaded libraries, as linking would.
            let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
            // SAFETY: the caller's contract.
            (!address.is_null()).then(|| unsafe { std::mem::transmute_copy(&address) })
        }
        // SAFETY: the library is never unloaded, and the types are those of <security/pam_appl.h>.
        unsafe {
            libc::dlopen(c"libpam.so.0".as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL).as_ref()?;
            Some(Self {
                start: function(c"pam_start")?,
                authenticate: function(c"pam_authenticate")?,
                check_account: function(c"pam_acct_mgmt")?,
                get_item: function(c"pam_get_item")?,
                describe: function(c"pam_strerror")?,
                end: function(c"pam_end")?,
            })
        }
    }

    /// The library whose `pam_start` is called, which may be one that was preloaded.
    pub(crate) fn library(&self) -> Option<PathBuf> {
        // SAFETY: the structure is plain pointers. On success its name is that of a loaded library.
        unsafe {
            let mut found = std::mem::zeroed::<libc::Dl_info>();
            let is_found = libc::dladdr(self.start as *const c_void, &raw mut found) != 0;
            is_found.then(|| OsStr::from_bytes(CStr::from_ptr(found.dli_fname).to_bytes()).into())
        }
    }

    /// Runs the `auth` and `account` rules of a service. Gives the user's name as the modules have
    /// left it, or PAM's reason for refusing.
    pub(crate) fn check(
        &self,
        service: &CStr,
        user: &CStr,
        secret: &CStr,
    ) -> Result<String, String> {
        let answers = Answers { user, secret };
        let conversation = Conversation {
            converse,
            answers: (&raw const answers).cast(),
        };
        let (mut handle, mut name) = (ptr::null_mut(), ptr::null());
        // SAFETY: the conversation outlives the handle, which only this thread uses, and only
        // between a successful start and its end. PAM's strings are copied before that end.
        unsafe {
            let text = |text: *const c_char| match text.is_null() {
                true => String::new(),
                false => CStr::from_ptr(text).to_string_lossy().into_owned(),
            };
            let mut status =
                (self.start)(service.as_ptr(), user.as_ptr(), &conversation, &mut handle);
            if status != SUCCESS {
                return Err(text((self.describe)(ptr::null_mut(), status)));
            }
            for step in [self.authenticate, self.check_account] {
                if status == SUCCESS {
                    status = step(handle, SILENT | DISALLOW_NULL_AUTHTOK);
                }
            }
            if status == SUCCESS {
                status = (self.get_item)(handle, USER, &mut name);
            }
            let outcome = match status {
                SUCCESS => Ok(text(name)),
                _ => Err(text((self.describe)(handle, status))),
            };
            (self.end)(handle, status);
            outcome
        }
    }
}

/// Answers hidden prompts with the secret, and visible ones with the user's name.
///
/// # Safety
/// `messages` must point at `count` messages.
unsafe extern "C" fn converse(
    count: c_int,
    messages: *const &Message,
    responses: &mut *mut Response,
    answers: &Answers<'_>,
) -> c_int {
    let Ok(count @ 1..) = usize::try_from(count) else {
        return CONVERSATION_FAILED;
    };
    // SAFETY: the caller's contract. PAM frees the array and its strings, so they come from malloc.
    unsafe {
        let array = libc::calloc(count, size_of::<Response>()).cast::<Response>();
        if array.is_null() {
            return CONVERSATION_FAILED;
        }
        for (index, message) in std::slice::from_raw_parts(messages, count)
            .iter()
            .enumerate()
        {
            (*array.add(index)).text = match message.style {
                PROMPT_ECHO_OFF => libc::strdup(answers.secret.as_ptr()),
                PROMPT_ECHO_ON => libc::strdup(answers.user.as_ptr()),
                _ => ptr::null_mut(),
            };
        }
        *responses = array;
    }
    SUCCESS
}
