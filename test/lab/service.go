package lab

import (
	"context"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/capiguard/capiguard/test/lab/proc"
)

// Service stands in for a Kubernetes Service. It sends each new connection to a
// replica that was ready when last asked, and leaves open connections alone.
type Service struct {
	Port proc.Port

	mu    sync.Mutex
	ready map[*Replica]bool
}

// NewService serves in front of replicas until ctx ends.
func NewService(ctx context.Context, replicas ...*Replica) (*Service, error) {
	s := &Service{ready: map[*Replica]bool{}}
	if err := proc.FreePorts(&s.Port); err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", s.Port.Address())
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { listener.Close() })
	for _, replica := range replicas {
		s.Add(ctx, replica)
	}
	go func() {
		for {
			connection, err := listener.Accept()
			if err != nil {
				return
			}
			go s.forward(connection)
		}
	}()
	return s, nil
}

// Add sends connections to a further replica whenever that is ready, until ctx ends.
func (s *Service) Add(ctx context.Context, replica *Replica) {
	go wait.UntilWithContext(ctx, func(ctx context.Context) {
		ready := replica.Ready(ctx) == nil
		s.mu.Lock()
		defer s.mu.Unlock()
		s.ready[replica] = ready
	}, 250*time.Millisecond)
}

// Endpoints are the replicas that get new connections.
func (s *Service) Endpoints() (endpoints []*Replica) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for replica, ready := range s.ready {
		if ready {
			endpoints = append(endpoints, replica)
		}
	}
	return endpoints
}

func (s *Service) forward(from net.Conn) {
	defer from.Close()
	endpoints := s.Endpoints()
	if len(endpoints) == 0 {
		return
	}
	to, err := net.Dial("tcp", endpoints[rand.IntN(len(endpoints))].Webhook.Address())
	if err != nil {
		return
	}
	// Either side may hang up in any way, and the other then sees it.
	go func() {
		_, _ = io.Copy(to, from)
		to.Close()
	}()
	_, _ = io.Copy(from, to)
}
