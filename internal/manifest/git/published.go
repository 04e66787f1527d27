package git

import (
	"io"
	"os/exec"
	"sync"

	"github.com/capiguard/capiguard/internal/text"
)

// maxPublished bounds the memory that a large repository takes. Text beyond it only counts as not published.
const maxPublished = 64 << 20

// Published returns a test of whether some text stands, as words of its own, in a YAML or JSON file that Git tracks in the
// repository of dir: in the index, or at a commit if one is given. It reads Git's own copy, since a pipeline may have filled
// secrets into the work tree's, or decrypted it. Outside a repository no text is published.
func Published(dir, commit string) func(text string) bool {
	tracked := sync.OnceValue(func() string {
		if commit == "" {
			return everyLine(dir, "--cached")
		}
		return everyLine(dir, "--cached") + everyLine(dir, commit)
	})
	known := map[string]bool{}
	return func(value string) bool {
		if _, asked := known[value]; !asked {
			known[value] = text.HoldsTerm(tracked(), value)
		}
		return known[value]
	}
}

func everyLine(dir, source string) string {
	cmd := exec.Command("git", "grep", "-h", "-I", "--no-color", "-e", "", source, "--", ":/*.yaml", ":/*.yml", ":/*.json")
	cmd.Dir = dir
	output, err := cmd.StdoutPipe()
	if err != nil || cmd.Start() != nil {
		return ""
	}
	lines, _ := io.ReadAll(io.LimitReader(output, maxPublished)) // What could not be read is not published.
	_, _ = output.Close(), cmd.Wait()
	return string(lines)
}
