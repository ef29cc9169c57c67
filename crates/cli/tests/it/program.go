package main

import (
	"fmt"
	"os"
	"os/exec"
	"time"
)

func main() {
	zone, _ := time.LoadLocation("Asia/Tokyo")
	file, _ := os.CreateTemp("", "")
	out, err := exec.Command("echo", "go").Output()
	fmt.Println(time.Unix(0, 0).In(zone).Hour(), file.Chmod(0o640), string(out[:2]), err)
}
