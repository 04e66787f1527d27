package lab

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"k8s.io/client-go/rest"
)

// startLag sets the way to the API server that the controllers take. If LAB_LAG is a duration, that is a proxy which
// delays each watch event by as much. A test that does not wait for a controller is then likely to fail.
func (l *Lab) startLag() error {
	l.controllerConfig = l.Config
	if os.Getenv("LAB_LAG") == "" {
		return nil
	}
	lag, err := time.ParseDuration(os.Getenv("LAB_LAG"))
	if err != nil {
		return fmt.Errorf("LAB_LAG: %w", err)
	}
	target, err := url.Parse(l.Config.Host)
	if err != nil {
		return err
	}
	proxy := httputil.NewSingleHostReverseProxy(target)
	if proxy.Transport, err = rest.TransportFor(rest.AnonymousClientConfig(l.Config)); err != nil {
		return err
	}
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	proxy.ModifyResponse = func(response *http.Response) error {
		if response.Request.URL.Query().Has("watch") {
			response.Body = delayed(response.Request.Context(), response.Body, lag)
		}
		return nil
	}
	certificate, err := tls.LoadX509KeyPair(filepath.Join(l.CertDir(), "tls.crt"), filepath.Join(l.CertDir(), "tls.key"))
	if err != nil {
		return err
	}
	l.proxy = httptest.NewUnstartedServer(proxy)
	l.proxy.TLS, l.proxy.EnableHTTP2, l.proxy.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{certificate}}, true, proxy.ErrorLog
	l.proxy.StartTLS()
	l.controllerConfig = rest.CopyConfig(l.Config)
	l.controllerConfig.Host = l.proxy.URL
	return nil
}

// delayed hands on each part of a stream some time after it arrived. The delays of the parts do not add up.
func delayed(ctx context.Context, stream io.ReadCloser, lag time.Duration) io.ReadCloser {
	type part struct {
		data []byte
		due  <-chan time.Time
	}
	parts := make(chan part, 4096)
	go func() {
		defer close(parts)
		defer stream.Close()
		for err := error(nil); err == nil && ctx.Err() == nil; {
			data, n := make([]byte, 16<<10), 0
			n, err = stream.Read(data)
			parts <- part{data[:n], time.After(lag)}
		}
	}()
	reader, writer := io.Pipe()
	go func() {
		defer writer.Close()
		for next := range parts {
			<-next.due
			_, _ = writer.Write(next.data) // It fails once the reader has gone, and the stream then ends too.
		}
	}()
	return reader
}
