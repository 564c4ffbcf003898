//! What recomputing, sharding and pipelining gain. The properties `model_chips_*` show that they change no result.

use tilewright::model::{Anchor, LossReduction, Model, Options, Pass, Plan, Session, Sgd, Training};
use tilewright::{DType, Error, Profile, Result, Target};

use super::uniform;

/// Equal layers of a product and a tanh, each a node of its own. `mark` wraps the building of each.
fn stack(
    [layers, rows, width]: [usize; 3],
    micro_batches: usize,
    mark: impl Fn(&mut Model, usize, &mut dyn FnMut(&mut Model) -> Result<()>) -> Result<()>,
) -> Result<Model> {
    let mut model = Model::new();
    let mut x = model.input("x", DType::F32, &[rows, width])?;
    for layer in 0..layers {
        let w = model.weight(&format!("w{layer}"), &uniform(DType::F32, &[width, width], layer as u64))?;
        mark(&mut model, layer, &mut |model| {
            x = model.named(&format!("layer{layer}"), |model| {
                model.matmul(x, w).and_then(|y| model.activation(tilewright::kernels::Activation::Tanh, y))
            })?;
            Ok(())
        })?;
    }
    let loss = model.l1_loss(x, 1.0, LossReduction::Mean)?;
    model.anchor(loss, Anchor::Final)?;
    model.train(loss, &Training::new(Sgd::new(0.01)).accumulation(micro_batches))?;
    Ok(model)
}

fn unmarked(sizes: [usize; 3], micro_batches: usize) -> Result<Model> {
    stack(sizes, micro_batches, |model, _, build| build(model))
}

fn on_tiles(tiles: usize) -> Options {
    Options::new(Target::mk2().with_tiles(tiles).unwrap())
}

fn profile(model: &Model, options: &Options) -> Result<Profile> {
    Plan::new(model, options)?.profile()
}

#[test]
fn a_pipeline_of_four_even_stages_is_two_and_a_half_times_faster() -> Result<()> {
    let model = unmarked([16, 64, 256], 32)?;
    let [plain, piped] =
        [false, true].map(|on| profile(&model, &on_tiles(64).chips(4).pipeline(on)).unwrap());
    let gain = plain.cycles().total() as f64 / piped.cycles().total() as f64;
    println!("gain {gain}");
    assert!(gain >= 2.5, "{gain}");
    for (plain, piped) in plain.chips().iter().zip(piped.chips()) {
        assert!(
            plain.idle_share > 0.7 && piped.idle_share < 0.4,
            "{} {}",
            plain.idle_share,
            piped.idle_share
        );
    }
    let needed = |profile: &Profile| profile.chips()[0].memory.bytes_per_tile().iter().sum::<u64>();
    let stashes = 6 * 4 * (64 * 256 * size_of::<f32>()) as u64;
    assert!(needed(&piped) >= needed(&plain) + stashes, "four layers keep six further batches' activations");
    Ok(())
}

#[test]
fn recomputing_64_layers_takes_a_third_of_the_activations_for_half_as_many_cycles_again() -> Result<()> {
    let model = unmarked([64, 1024, 64], 1)?;
    let [kept, recomputed] = [false, true].map(|on| profile(&model, &on_tiles(64).recompute(on)).unwrap());
    let [bytes, cycles] =
        [|it: &Profile| it.memory().need().machine.temporaries, |it: &Profile| it.cycles().total()]
            .map(|figure| figure(&recomputed) as f64 / figure(&kept) as f64);
    println!("bytes {bytes}, cycles {cycles}");
    assert!(bytes <= 1.0 / 3.0 && cycles > 1.0 && cycles <= 1.5, "{bytes} {cycles}");
    Ok(())
}

#[test]
fn marks_choose_the_chips_and_a_mark_beyond_them_is_refused() -> Result<()> {
    let model =
        stack([4, 8, 64], 1, |model, layer, build| model.on_chip(if layer < 3 { 0 } else { 2 }, build))?;
    let spread = profile(&model, &on_tiles(4).chips(3))?;
    let lasting =
        Vec::from_iter(spread.chips().iter().map(|chip| chip.memory.need().machine.lasting / (64 * 64 * 4)));
    assert_eq!(lasting, [6, 0, 2], "each weight lies beside its gradient");
    let refusal = Plan::new(&model, &on_tiles(4).chips(2)).err().unwrap().to_string();
    assert!(refusal.contains("marked for chip 2, but the chips are 0 to 1"), "{refusal}");
    Ok(())
}

#[test]
fn a_model_that_is_too_large_is_told_how_many_chips_would_do() -> Result<()> {
    let model = unmarked([24, 4, 256], 1)?;
    let Err(Error::OutOfMemory { need, .. }) = Session::new(&model, &on_tiles(4)) else {
        panic!("6 MiB of weights fit into 2.4 MiB");
    };
    Session::new(&model, &on_tiles(4).chips(need.chips_that_would_do.unwrap())).map(drop)
}

#[test]
fn an_outlined_layer_is_billed_what_it_costs_in_place() -> Result<()> {
    let model = unmarked([6, 32, 64], 1)?;
    let [outlined, in_place] =
        [true, false].map(|on| profile(&model, &on_tiles(16).pass(Pass::Outline, on)).unwrap());
    assert!(outlined.memory().code_bytes() < in_place.memory().code_bytes());
    let compute = |profile: &Profile, name: &str| {
        profile.nodes().iter().find(|node| node.name == name).map(|node| node.cycles.compute as f64)
    };
    for name in (0..6).flat_map(|layer| ["", "/gradient"].map(|part| format!("layer{layer}{part}"))) {
        let ratio = compute(&outlined, &name).expect(&name) / compute(&in_place, &name).expect(&name);
        assert!((0.9..1.1).contains(&ratio), "{name}: {ratio}");
    }
    for profile in [outlined, in_place] {
        assert_eq!(
            profile.nodes().iter().map(|node| node.cycles.total()).sum::<u64>(),
            profile.cycles().total()
        );
    }
    Ok(())
}

#[test]
fn a_trace_shows_each_chips_stages_and_ends_when_the_step_does() -> Result<()> {
    let profile = profile(&unmarked([4, 8, 32], 3)?, &on_tiles(4).chips(2).pipeline(true))?;
    let trace: serde_json::Value = serde_json::from_str(&profile.to_trace()).unwrap();
    let slices =
        Vec::from_iter(trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X"));
    let span = |event: &serde_json::Value| {
        let start = event["ts"].as_f64().unwrap();
        [start, start + event["dur"].as_f64().unwrap()]
            .map(|microseconds| (microseconds * 1e3).round() as u64)
    };
    for (chip, track) in [0, 1].into_iter().flat_map(|chip| (1..=4).map(move |track| (chip, track))) {
        let mut spans = Vec::from_iter(
            slices.iter().filter(|it| it["pid"] == chip && it["tid"] == track).map(|it| span(it)),
        );
        spans.sort_unstable();
        assert!(
            spans.len() >= 3 && spans.is_sorted_by(|a, b| a[1] <= b[0]),
            "chip {chip}, track {track}: {spans:?}"
        );
    }
    let named = |name: &str| span(slices.iter().find(|it| it["name"] == name).expect(name));
    assert_eq!(named("stage 0, batch 1")[0], named("stage 1, batch 0")[0], "the chips work side by side");
    let end = slices.iter().map(|it| span(it)[1]).max().unwrap();
    assert_eq!(end, (profile.cycles().total() as f64 / Target::mk2().clock_hz() * 1e9).round() as u64);
    Ok(())
}
