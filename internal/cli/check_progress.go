package cli

import (
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/schollz/progressbar/v3"
)

// redraw is also how long a run takes before it shows a bar at all.
const redraw = 300 * time.Millisecond

// progressBar draws by the clock and not by the step, so that a run shows a bar
// while its first step waits on a slow webhook.
type progressBar struct{ latest atomic.Pointer[barState] }

type barState struct {
	stage       string
	done, total int
}

func (p *progressBar) set(stage string, done, total int) {
	p.latest.Store(&barState{stage, done, total})
}

// show draws the bar until erase is called, which returns once it is gone.
func (p *progressBar) show(terminal io.Writer) (erase func()) {
	stopped := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() { p.draw(terminal, stopped) })
	return func() {
		close(stopped)
		drawing.Wait()
	}
}

// draw ignores errors: a bar that cannot be drawn is no reason to stop.
func (p *progressBar) draw(terminal io.Writer, stopped <-chan struct{}) {
	var bar *progressbar.ProgressBar
	var stage string
	erase := func() {
		if bar != nil {
			_ = bar.Finish()
		}
	}
	defer erase()
	for ticks := time.Tick(redraw); ; {
		select {
		case <-stopped:
			return
		case <-ticks:
		}
		now := p.latest.Load()
		if now == nil || now.total == 0 {
			continue
		}
		if now.stage != stage {
			erase()
			stage = now.stage
			bar = progressbar.NewOptions(now.total, progressbar.OptionSetWriter(terminal), progressbar.OptionSetDescription(stage),
				progressbar.OptionSetWidth(20), progressbar.OptionShowCount(),
				progressbar.OptionSetRenderBlankState(true), progressbar.OptionClearOnFinish())
		}
		_ = bar.Set(now.done)
	}
}
