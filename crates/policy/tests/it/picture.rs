//! The graph's drawings.

use difc_policy::{Outline, Picture, testing};
use proptest::prelude::*;

use crate::support::*;

const HOSTILE: &str = r#"domains.a = { RUN, read = ["x\"];<script>&amp;\\N|`\u001b\n\uFFFF"] }"#;

fn texts(svg: &str) -> Vec<String> {
    let document = roxmltree::Document::parse(svg).unwrap();
    let texts = document
        .descendants()
        .filter(|node| node.has_tag_name("text"));
    texts.map(|node| node.text().unwrap().to_owned()).collect()
}

fn arrows(picture: &Picture) -> Vec<String> {
    let name = |figure: usize| &picture.figures[figure].node;
    picture
        .arrows
        .iter()
        .map(|it| {
            format!(
                "{} {} {}",
                name(it.from),
                if it.both_ways { "<>" } else { ">" },
                name(it.to)
            )
        })
        .collect()
}

#[test]
fn labels_and_declassifiers_are_shown_in_every_format() {
    let picture = analyse(REDACT).picture();
    assert_eq!(
        picture.arrows.iter().filter(|arrow| arrow.secret).count(),
        2
    );
    for drawn in [
        texts(&picture.to_svg()).join("\n"),
        picture.to_dot(),
        picture.to_mermaid(),
    ] {
        assert_eq!(drawn.matches("secrecy pii").count(), 2, "{drawn}");
        assert_eq!(drawn.matches("declassifies pii").count(), 1, "{drawn}");
    }
}

#[test]
fn a_program_is_drawn_only_if_someone_can_write_it() {
    let text = "[domains]\na = { exec = ['bin/a'], stdout = 'null', stderr = 'null' }\nb = { RUN, GRANT, stdout = 'null', stderr = 'null' }";
    assert_eq!(
        arrows(&analyse(&text.replace("GRANT", "read = ['bin']")).picture()),
        ["file:bin > domain:b"]
    );
    assert_eq!(
        arrows(&analyse(&text.replace("GRANT", "write = ['bin']")).picture()),
        ["file:bin > domain:a", "domain:b <> file:bin"]
    );
}

#[test]
fn a_path_stays_text() {
    let picture = analyse(HOSTILE).picture();
    assert!(
        texts(&picture.to_svg()).contains(&r#"x"];<script>&amp;\N|`\u{1b}\n\u{ffff}"#.to_owned())
    );
    assert!(
        picture
            .to_dot()
            .contains(r#"[label="x\"];<script>&amp;amp;\\N|`\\u{1b}\\n\\u{ffff}", shape=note]"#)
    );
    assert!(
        picture
            .to_mermaid()
            .contains("[/\"x#34;#93;#59;#60;script#62;#38;amp#59;#92;N#124;#96;#92;u")
    );
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn boxes_never_overlap_and_every_arrow_is_drawn(policy in testing::policy()) {
        let picture = analysed(policy).picture();
        let svg = picture.to_svg();
        prop_assert!(!svg.contains("NaN") && !svg.contains("inf"));
        prop_assert_eq!(svg.matches("</title></path>").count(), picture.arrows.len());
        let document = roxmltree::Document::parse(&svg).unwrap();
        let boxes = document.descendants().filter(|it| it.has_tag_name("g")).filter_map(|it| it.first_element_child());
        let boxes = boxes.filter(|it| it.has_tag_name("rect"));
        let boxes: Vec<[f64; 4]> = boxes.map(|it| ["x", "y", "width", "height"].map(|key| it.attribute(key).unwrap().parse().unwrap())).collect();
        for (at, a) in boxes.iter().enumerate() {
            prop_assert!(a[0] >= 0.0 && a[1] >= 0.0);
            prop_assert!(boxes[..at].iter().all(|b| (0..2).any(|axis| a[axis] + a[axis + 2] < b[axis] || b[axis] + b[axis + 2] < a[axis])));
        }
    }
}

#[test]
fn domains_and_objects_show_their_levels() {
    let text = "levels.order = ['low', 'high']\nregions.r = { size = 1, level = 'low' }\n\
                domains.a = { RUN, level = 'high' }";
    let figures = analyse(text).picture().figures;
    assert_eq!(figures[0].levels, ["high"]);
    assert_eq!(figures[1].levels, ["low"]);
}

/// A claim keeps what it names out of any group, so the policy with claims shows what is right.
#[test]
fn a_group_has_the_arrows_that_its_members_would_have_apart() {
    let members = |make: fn(usize) -> String| String::from_iter((0..7).map(make));
    let text = format!(
        "tags.names = ['t']\nhost = {{}}\nregions.mapped = {{ size = 1, file = 'd' }}\n{}\
         files.'d/5/below' = {{}}\n[domains]\na = {{ RUN, write = ['d'], caps = ['t+', 't-'] }}\n\
         b = {{ RUN, read = [{{ path = 'd', except = ['0'] }}], secrecy = ['t'] }}\nc = {{ RUN, read = ['d/1'] }}\n",
        members(|it| format!(
            "regions.r{it} = {{ size = 1, per_instance = {} }}\nfiles.'d/{it}'.secrecy = ['t']\n",
            it == 3
        )),
    );
    let claims =
        members(|it| format!("[[never]]\nfrom = ['region:r{it}', 'file:d/{it}']\nto = 'net'\n"));
    let (grouped, apart) = (analyse(&text), analyse(&format!("{text}{claims}")));
    let boxes = |analysis| Outline::new(analysis).grouped().figures.len();
    assert_eq!(boxes(&apart) - boxes(&grouped), (6 - 1) + (4 - 1));
    let (grouped, apart) = (grouped.picture(), apart.picture());
    assert_eq!(
        (grouped.figures, grouped.arrows),
        (apart.figures, apart.arrows)
    );
}
