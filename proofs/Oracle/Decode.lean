import Difc.Machine.Monitor

/-! Reads the words that `compare/src/encode.rs` writes: a structure is its fields in order, a list
is its length and its items, and a choice is a word and its arguments. -/

namespace Oracle
open Difc

def Parser (α : Type) := List String → Except String (α × List String)

/-- Inlined at every field, as `StateT` would have it, this takes the C compiler a minute. -/
@[noinline] def Parser.bind {α β : Type} (first : Parser α) (rest : α → Parser β) : Parser β :=
  fun words => do let (value, words) ← first words; rest value words

instance : Monad Parser where
  pure value words := .ok (value, words)
  bind := Parser.bind

class Decode (α : Type) where
  next : Parser α

export Decode (next)

instance : Decode String where
  next
    | word :: rest => .ok (word, rest)
    | [] => .error "the question ends early"

def word : Parser String := next

def unknown {α : Type} (word : String) : Parser α := fun _ => .error s!"unexpected `{word}`"

instance : Decode Nat where
  next := do let word ← word; word.toNat?.elim (unknown word) pure

instance : Decode Bool := ⟨do return (← next : Nat) ≠ 0⟩

variable {α β : Type} [Decode α] [Decode β]

instance : Decode (List α) := ⟨do (List.range (← next)).mapM fun _ => next⟩
instance : Decode (Option α) := ⟨do return (← next : List α).head?⟩
instance : Decode (α × β) := ⟨do return (← next, ← next)⟩

instance : Decode Label := ⟨do return ⟨← next, ← next⟩⟩
instance : Decode Order := ⟨do return .new (← next) (← next)⟩
instance : Decode Categories := ⟨do return ⟨← next, ← next⟩⟩
instance : Decode Compartment := ⟨do return ⟨← next, ← next⟩⟩
instance : Decode Object := ⟨do return ⟨← next, ← next, ← next⟩⟩
instance : Decode Subtree := ⟨do return ⟨← next, ← next⟩⟩
instance : Decode Endpoint := ⟨do return ⟨← next, ← next, ← next, ← next⟩⟩
instance : Decode Site := ⟨do return ⟨← next, ← next⟩⟩
instance : Decode Gate := ⟨do return ⟨← next, ← next, ← next⟩⟩
instance : Decode Requests := ⟨do return ⟨← next, ← next⟩⟩
instance : Decode Region := ⟨do return ⟨← next, ← next, ← next, ← next⟩⟩

instance : Decode Capability where
  next := do match ← word with
    | "+" => return .plus (← next)
    | "-" => return .minus (← next)
    | other => unknown other

instance : Decode Tags := ⟨do return ⟨← next, ← next, ← next⟩⟩

instance : Decode Address where
  next := do match ← word with
    | "port" => return .port (← next)
    | "endpoint" => return .endpoint (← next)
    | "unix" => return .unix (← next)
    | other => unknown other

instance : Decode Permission where
  next := do match ← word with
    | "read" => return .read
    | "load" => return .load
    | "both" => return .write
    | other => unknown other

instance : Decode Difc.Stream where
  next := do match ← word with
    | "null" => return .null
    | "terminal" => return .terminal
    | "spawner" => return .spawner
    | "from-pipe" => return .fromPipe
    | "to-pipe" => return .toPipe (← next)
    | "to-file" => return .toFile (← next)
    | "inherited" => return .inherited
    | "systemd" => return .systemd
    | other => unknown other

instance : Decode Resource where
  next := do match ← word with
    | "files" => return .files ⟨← next, ← next, ← next⟩
    | "system" => return .system
    | "device" => return .device (← next)
    | "scratch" => return .scratch
    | "report" => return .report (← next)
    | "descriptor" => return .descriptor (← next) (← next)
    | "terminal" => return .terminal
    | "connect" => return .connect (← next)
    | "listen" => return .listen (← next)
    | "accept" => return .accept (← next)
    | "name-servers" => return .nameServers
    | "internal" => return .internal
    | other => unknown other

instance : Decode Domain where
  next := do
    return {
      grants := ← next, hasView := ← next, onDemand := ← next, hasParams := ← next, level := ← next
      categories := ← next, tags := ← next, capabilities := ← next, compartment := ← next, gates := ← next
      requests := ← next, controls := ← next, delegates := ← next }

instance : Decode Selection where
  next := do match ← word with
    | "domain" => return .domain (← next)
    | "region" => return .region (← next)
    | "file" => return .file (← next)
    | "net" => return .net
    | "endpoint" => return .endpoint (← next)
    | "terminal" => return .terminal
    | "host" => return .host
    | "tag" => return .tag (← next)
    | "category" => return .category (← next)
    | "outside" => return .outside
    | other => unknown other

instance : Decode Claim := ⟨do return ⟨← next, ← next, ← next⟩⟩

instance : Decode Spec where
  next := do
    return {
      domains := ← next, regions := ← next, claims := ← next, hasHost := ← next, host := ← next, order := ← next
      tags := ← next, hasFamilies := ← next, global := ← next, zones := ← next, net := ← next, sites := ← next
      terminal := ← next, system := ← next, scratch := ← next, absent := ← next }

instance : Decode Actor where
  next := do return (← next : Option (Nat × Nat)).elim .host fun (domain, serial) => .inst domain serial

instance : Decode Request where
  next := do match ← word with
    | "start" => return .start (← next) (← next)
    | "spawn" => return .spawn (← next) (← next) (← next) (← next) (← next) (← next)
    | "exit" => return .exit (← next)
    | "set-label" => return .setLabel (← next) (← next)
    | "drop" => return .drop (← next) (← next) (← next)
    | "pass" => return .pass (← next) (← next) (← next)
    | "assign" => return .assign (← next) (← next) (← next) (← next)
    | "create-tag" => return .createTag (← next) (← next)
    | "create-category" => return .createCategory (← next) (← next)
    | "call" => return .call (← next) (← next) (← next)
    | "open-file" => return .openFile (← next) (← next) (← next)
    | "map" => return .map (← next) (← next) (← next)
    | "create-region" => return .createRegion (← next) (← next) (← next)
    | "map-made" => return .mapMade (← next) (← next) (← next)
    | other => unknown other

end Oracle
