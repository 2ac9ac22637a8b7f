// The routed JSON reply of httpd.lua, from net/http.
// usage: httpd PORT
package main

import (
	"encoding/json"
	"net/http"
	"os"
	"strings"
)

type item struct {
	ID   string   `json:"id"`
	Name string   `json:"name"`
	Tags []string `json:"tags"`
}

func main() {
	http.HandleFunc("/items/", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		id := strings.TrimPrefix(r.URL.Path, "/items/")
		json.NewEncoder(w).Encode(item{id, "kettle", []string{"kitchen", "steel"}})
	})
	panic(http.ListenAndServe("127.0.0.1:"+os.Args[1], nil))
}
