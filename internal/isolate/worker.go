package isolate

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"
)

// memoryPoll is how often a child looks at its memory while it works. The runtime
// counts an allocation before its pages are touched, and a thread touches only a
// few megabytes in this time, so one huge allocation is caught too.
const memoryPoll = 2 * time.Millisecond

// The exit codes of a child that exceeds a limit. A Go program that crashes exits with 2.
const (
	exitTooMuchMemory = 3
	exitTooMuchOutput = 4
)

// ServeIfChild returns at once, unless this process is one of the pool's children. Then it never returns.
func (p *Pool[In, Out]) ServeIfChild() {
	p.canServe.Store(true)
	if len(os.Args) != 2 || os.Args[1] != p.flag {
		return
	}
	// Garbage alone must not take the process to its limit.
	debug.SetMemoryLimit(maxMemory * 3 / 4)
	// A stack doubles in one step, during which nothing can look at the memory.
	debug.SetMaxStack(maxMemory / 4)
	capAddressSpace()
	fmt.Println() // Ends a line that another package may have begun.

	w := newWorker()
	requests := bufio.NewReader(os.Stdin)
	for {
		// The work has a goroutine of its own, so that this read sees the pipe close when the parent dies.
		line, err := requests.ReadBytes('\n')
		if err != nil {
			os.Exit(1)
		}
		go w.serve(func() any {
			var in In
			if err := json.Unmarshal(line, &in); err != nil {
				panic(err)
			}
			return p.work(in, w.beginStep)
		})
	}
}

// worker is the child's side of a call. Nothing allocates on the way from a look
// at the memory to the exit: when memory is short, a goroutine that allocates
// must wait for the garbage collector, while the work goes on touching pages.
type worker struct {
	// mu guards stdout too.
	mu      sync.Mutex
	current stepUsage
	// greediest is the step that has allocated most, and so the one to blame:
	// the step that crosses a limit may only have copied an earlier one's output.
	greediest stepUsage
	// allocatedBefore is the runtime's running total when the current step began.
	allocatedBefore uint64
	samples         []metrics.Sample
}

type stepUsage struct {
	// announcement is the line that names the step to the parent.
	announcement []byte
	allocated    uint64
}

func newWorker() *worker {
	return &worker{samples: []metrics.Sample{
		{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"},
		{Name: "/gc/heap/allocs:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"},
	}}
}

// readMemory returns what the runtime holds now, and a running total of what it has allocated, stacks included.
func (w *worker) readMemory() (held, allocated uint64) {
	s := w.samples
	metrics.Read(s)
	return s[0].Value.Uint64() - s[1].Value.Uint64(), s[2].Value.Uint64() + s[3].Value.Uint64()
}

func (w *worker) serve(work func() any) {
	done, ticker := make(chan struct{}), time.NewTicker(memoryPoll)
	defer ticker.Stop()
	go w.watchMemory(ticker.C, done)
	result := work()
	w.switchTo(nil) // The last step is not to be blamed for what encoding allocates.
	line := encode(message[any]{Result: &result})
	done <- struct{}{}

	w.mu.Lock()
	defer w.mu.Unlock()
	if len(line) > maxResult {
		w.abort(exitTooMuchOutput)
	}
	w.greediest = stepUsage{}
	_, _ = os.Stdout.Write(line) // It fails only if the parent is gone.
}

func (w *worker) beginStep(name string) { w.switchTo(encode(message[any]{Step: name})) }

func (w *worker) switchTo(announcement []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.endStep()
	w.current = stepUsage{announcement: announcement}
	_, _ = os.Stdout.Write(announcement)
}

func (w *worker) endStep() {
	_, total := w.readMemory()
	w.current.allocated, w.allocatedBefore = total-min(total, w.allocatedBefore), total
	if w.current.announcement != nil && w.current.allocated >= w.greediest.allocated {
		w.greediest = w.current
	}
}

func (w *worker) watchMemory(ticks <-chan time.Time, done <-chan struct{}) {
	for {
		select {
		case <-done:
			return
		case <-ticks:
			w.mu.Lock()
			if held, _ := w.readMemory(); held > maxMemory {
				w.abort(exitTooMuchMemory)
			}
			w.mu.Unlock()
		}
	}
}

// abort names the step to blame once more, since the parent blames the last that it heard of.
func (w *worker) abort(code int) {
	w.endStep()
	_, _ = os.Stdout.Write(w.greediest.announcement)
	os.Exit(code)
}

// encode panics, as a bad request does: the parent reports the first line of a crash.
func encode(m message[any]) []byte {
	line, err := json.Marshal(m)
	if err != nil {
		panic(err)
	}
	return append(line, '\n')
}
