"""The target "web": a model as one HTML file, which runs it on pictures and can make no request.

`purposes` finds what the model does, and `writing` joins the page. In the browser, `page.js` and `pad.js` collect
pictures, and `worker.js` and `pixels.js` run the model on them through the JavaScript binding.
"""
