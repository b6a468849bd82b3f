import openapi_client as client

model = client.FitApi().fit(client.FitRequest(X=[[0], [1], [2]], y=[1, 2, 3])).model
X = [[16777217.25]]
print(client.PredictApi().predict(client.PredictRequest(model=model, X=X)).predictions[0])
requests = [client.PredictRequest(model=each, X=X) for each in (model, "nobody")]
results = client.PredictApi().predict_batch(client.PredictBatchRequest(requests=requests)).results
assert (len(results[0].predictions), results[1].error.status) == (1, 404)
assert client.FitApi().call_import(client.ModelsApi().export(model)).version == 2
try:
    client.PredictApi().predict(requests[1])
except client.ApiException as error:
    print(error.data.status, error.data.code)
