import Lean

/-! Fails if anything in the model rests on an axiom beyond Lean's own, which `sorry` and
`native_decide` would, or runs other code than its definition. `scripts/prove` puts an import of
every module before this text. -/

open Lean in
run_meta do
  let env ← getEnv
  let mut theorems := 0
  for module in env.header.moduleNames, data in env.header.moduleData do
    unless module.getRoot == `Difc do continue
    for name in data.constNames do
      for used in ← collectAxioms name do
        unless used ∈ [``propext, ``Classical.choice, ``Quot.sound] do
          throwError "{name} rests on the axiom {used}"
      if isExtern env name || (Compiler.getImplementedBy? env name).isSome then
        throwError "{name} runs other code than its definition"
      if (`Difc.Theorems).isPrefixOf module && !name.isInternalDetail then
        IO.println s!"proved: {name}"
        theorems := theorems + 1
  if theorems == 0 then throwError "found no theorem"
