package main

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"mime/multipart"
	"net/http"
	"net/url"
	"strings"
)

func withHTTP(host string, steal bool) {
	base := "http://" + host
	read := func(response *http.Response, err error) string {
		check(err)
		defer response.Body.Close()
		if response.StatusCode >= 400 {
			log.Panic(response.Status)
		}
		return string(must(io.ReadAll(response.Body)))
	}
	if steal {
		fmt.Println(read(http.Get(base + "/admin/passwords")))
		return
	}
	values := url.Values{"q": {"café au lait; 50% / off"}, "tags[]": {"a&b", "c"}}
	read(http.Get(base + "/items?" + values.Encode()))
	read(http.Get(base + "/items/café noir"))
	read(http.Head(base + "/items/7"))
	read(http.Get(base + "/catalog"))
	read(http.Post(base+"/orders", "application/json", strings.NewReader(`{"id": 7}`)))
	read(http.PostForm(base+"/login", values))

	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	check(form.WriteField("user", "alice"))
	must(must(form.CreateFormFile("photo", "café.png")).Write(photo))
	check(form.Close())
	read(http.Post(base+"/photos", form.FormDataContentType(), &body))

	file, text := base+"/files/a.txt", strings.Repeat("a line of text\n", 200000)
	ofUnknownLength := io.MultiReader(strings.NewReader(text))
	read(http.DefaultClient.Do(must(http.NewRequest("PUT", file, ofUnknownLength))))
	expect(read(http.Get(file)) == text)
	read(http.DefaultClient.Do(must(http.NewRequest("DELETE", file, nil))))
}
