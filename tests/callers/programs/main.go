package main

import (
	"context"
	"fmt"

	fitline "github.com/GIT_USER_ID/GIT_REPO_ID"
)

func main() {
	client, background := fitline.NewAPIClient(fitline.NewConfiguration()), context.Background()
	rows := fitline.FitRequest{X: [][]float64{{0}, {1}, {2}}, Y: []float64{1, 2, 3}}
	model, _, err := client.FitAPI.Fit(background).FitRequest(rows).Execute()
	if err != nil {
		panic(err)
	}
	request := fitline.PredictRequest{Model: model.Model, X: [][]float64{{16777217.25}}}
	reply, _, err := client.PredictAPI.Predict(background).PredictRequest(request).Execute()
	if err != nil {
		panic(err)
	}
	fmt.Println(*reply.Predictions[0])
	request.Model = "nobody"
	_, _, err = client.PredictAPI.Predict(background).PredictRequest(request).Execute()
	problem := err.(*fitline.GenericOpenAPIError).Model().(fitline.Problem)
	fmt.Println(problem.Status, problem.Code)
}
