import java.util.List;
import org.openapitools.client.*;
import org.openapitools.client.api.*;
import org.openapitools.client.model.*;

public class Generated {
    public static void main(String[] arguments) throws Exception {
        var rows = new FitRequest().X(List.of(List.of(0.0), List.of(1.0), List.of(2.0)));
        var fit = FitApi.APIFitRequest.newBuilder().fitRequest(rows.y(List.of(1.0, 2.0, 3.0)));
        var model = new FitApi().fit(fit.build()).getModel();
        System.out.println(predict(model));
        try {
            predict("nobody");
        } catch (ApiException error) {
            var mapper = new ApiClient().getObjectMapper();
            var problem = mapper.readValue(error.getResponseBody(), Problem.class);
            System.out.println(problem.getStatus() + " " + problem.getCode());
        }
    }

    static double predict(String model) throws ApiException {
        var rows = new PredictRequest().model(model).X(List.of(List.of(16777217.25)));
        var request = PredictApi.APIPredictRequest.newBuilder().predictRequest(rows).build();
        return new PredictApi().predict(request).getPredictions().get(0);
    }
}
