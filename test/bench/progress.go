package bench

import (
	"bytes"
	"io"
	"os"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// progress is a bar from 0 to 100, of which each part has a share. Only drawing it can fail.
type progress struct {
	bar *progressbar.ProgressBar
	// from and share place the current part on the bar.
	from, share int
}

func newProgress(out io.Writer) *progress {
	if file, ok := out.(*os.File); !ok || !term.IsTerminal(int(file.Fd())) {
		out = lines{out}
	}
	return &progress{bar: progressbar.NewOptions(100, progressbar.OptionSetWriter(out), progressbar.OptionClearOnFinish(),
		progressbar.OptionSetPredictTime(false), progressbar.OptionSetElapsedTime(true))}
}

func (p *progress) next(share int) {
	p.from, p.share = p.from+p.share, share
	p.reach(0, 1)
}

func (p *progress) doing(what string) { p.bar.Describe(what) }

// reach says how far the current part has got. The bar is full only at its end.
func (p *progress) reach(done, of int) { _ = p.bar.Set(min(p.from+p.share*max(done, 0)/of, 99)) }

func (p *progress) end() { _ = p.bar.Finish() }

// lines gives each state of the bar a line of its own, for a log.
type lines struct{ io.Writer }

func (l lines) Write(state []byte) (_ int, err error) {
	if line := bytes.TrimSpace(state); len(line) > 0 {
		_, err = l.Writer.Write(append(bytes.Clone(line), '\n'))
	}
	return len(state), err
}
