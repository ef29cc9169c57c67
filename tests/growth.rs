//! Policies of any size, for the tests and the benchmark of how the analysis grows.

fn each(count: usize, text: impl Fn(usize) -> String) -> String {
    (0..count).map(text).collect()
}

/// Every domain may write every region, so its rights are the product of the two numbers.
pub fn dense(domains: usize, regions: usize) -> String {
    let domains = each(domains, |it| format!("[domains.d{it}]\nexec = ['true']\n"));
    let regions = each(regions, |it| format!("[regions.r{it}]\nsize = 4096\n"));
    format!("version = 1\n{domains}{regions}")
}

/// A sound policy, and the folders that it needs. It has `size` each of folders with one label, folders
/// with a label each, grants, exceptions and regions, and a tenth as many domains. Its rights and
/// arrows are in proportion to `size`, and its flows to the square of that.
pub fn of_every_kind(size: usize) -> (String, Vec<String>) {
    let list = |prefix: &str| each(size, |it| format!("'{prefix}{it}', "));
    let (tags, holes) = (list("t"), list(""));
    let grants = each(size, |it| match it % 4 {
        0 => format!("{{ path = 'written/{it}', except = ['key'] }}, "),
        _ => format!("'written/{it}', "),
    });
    let labels = each(size, |it| {
        format!(
            "[files.'secret/{it}']\nsecrecy = ['s']\n[files.'tagged/{it}']\nsecrecy = ['t{it}']\n"
        )
    });
    let domains = size / 10;
    let chain = each(domains, |it| {
        format!(
            "[domains.d{it}]\nexec = ['true']\nstdout = 'd{}'\nstderr = 'null'\n",
            it + 1
        )
    });
    let regions = each(size, |it| {
        format!(
            "[regions.r{it}]\nsize = 4096\ndomains = ['d{}']\n",
            it % domains
        )
    });
    let policy = format!(
        "version = 1\ntags.names = ['s', {tags}]\n{labels}{chain}{regions}\
         [domains.d{domains}]\nexec = ['true']\n\
         [domains.idle]\nexec = ['true']\n\
         [domains.writer]\nexec = ['true']\nwrite = [{grants}]\n\
         [domains.filter]\nexec = ['true']\ncaps = ['s+', 's-']\nstdout = 'writer'\n\
         read = ['secret', {{ path = 'excepted', except = [{holes}] }}]\n\
         [[never]]\nfrom = 'file:secret'\nto = 'terminal'\nexcept_through = ['filter']\n"
    );
    let kinds = ["secret", "tagged", "written", "excepted"];
    let folders = kinds
        .iter()
        .flat_map(|kind| (0..size).map(move |it| format!("{kind}/{it}")));
    (policy, folders.collect())
}

/// The same with one grant more, which brings flows in proportion to its size.
pub fn widened(policy: &str) -> String {
    policy.replace("[domains.idle]\n", "[domains.idle]\nread = ['written']\n")
}
