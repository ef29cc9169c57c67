import Oracle.Decode
import Oracle.Facts

/-! The model as a program. It answers each line of its input with a line of facts. -/

open Oracle Difc

def answer : Parser (List String) := do
  let levels := levelFacts (← next) (← next) (← next) (← next)
  let categories := categoryFacts (← next) (← next)
  let tags := tagFacts (← next) (← next) (← next)
  let spec : Spec ← next
  let flows := specFacts spec (← next)
  let run := runFacts spec (← next)
  return levels ++ categories ++ tags ++ flows ++ run

def main : IO Unit := do
  let (input, output) := (← IO.getStdin, ← IO.getStdout)
  repeat
    let line ← input.getLine
    if line.isEmpty then break
    match answer (line.trimAscii.copy.splitOn " ") with
    | .ok (facts, []) => output.putStrLn (" ".intercalate facts)
    | .ok (_, extra :: _) => throw (.userError s!"`{extra}` follows the question")
    | .error reason => throw (.userError reason)
