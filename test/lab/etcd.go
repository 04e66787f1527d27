package lab

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path/filepath"

	"github.com/capiguard/capiguard/test/lab/proc"
)

func (l *Lab) startEtcd(ctx context.Context) error {
	var port, peerPort proc.Port
	if err := proc.FreePorts(&port, &peerPort); err != nil {
		return err
	}
	l.etcdURL = "http://" + port.Address()
	peerURL := "http://" + peerPort.Address()
	return l.add("etcd", filepath.Join(l.assets, "etcd"), proc.Answers(http.DefaultClient, l.etcdURL+"/health"),
		"--data-dir="+l.path("etcd"),
		"--listen-client-urls="+l.etcdURL,
		"--advertise-client-urls="+l.etcdURL,
		"--listen-peer-urls="+peerURL,
		"--initial-advertise-peer-urls="+peerURL,
		"--initial-cluster=default="+peerURL,
		"--unsafe-no-fsync",
	).Start(ctx)
}

// Record is an object as etcd holds it. That of a custom resource is JSON.
type Record struct {
	Key   []byte `json:"key"`
	Value []byte `json:"value"`
}

// Records are those of every API server in the lab.
func (l *Lab) Records(ctx context.Context) ([]Record, error) {
	var found struct {
		Records []Record `json:"kvs"`
	}
	err := l.askEtcd(ctx, "range", map[string][]byte{"key": {0}, "range_end": {0}}, &found)
	return found.Records, err
}

// Store writes records behind the back of the API server and all of its admission.
// Each gets a revision of its own: a watch that resumes within one skips the rest of it.
func (l *Lab) Store(ctx context.Context, records []Record) error {
	for _, record := range records {
		if err := l.askEtcd(ctx, "put", record, &struct{}{}); err != nil {
			return err
		}
	}
	return nil
}

func (l *Lab) askEtcd(ctx context.Context, call string, question, answer any) error {
	body, err := json.Marshal(question)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, l.etcdURL+"/v3/kv/"+call, bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		words, _ := io.ReadAll(response.Body)
		return fmt.Errorf("etcd answered a %s with %s: %s", call, response.Status, words)
	}
	return json.NewDecoder(response.Body).Decode(answer)
}
