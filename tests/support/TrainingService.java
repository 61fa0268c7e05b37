import com.sun.net.httpserver.HttpServer;
import java.net.InetSocketAddress;
import java.util.Random;

/** Q-learning with random features and replay on MountainCar. POST /train starts it. */
public class TrainingService {
    static final int FEATURES = 2048;
    static final Random random = new Random(0);
    static final double[][] projection = new double[FEATURES][], weights = new double[3][FEATURES];

    static double[] features(double position, double velocity) {
        double[] out = new double[FEATURES];
        for (int i = 0; i < FEATURES; i++) {
            out[i] = Math.cos(projection[i][0] * position + projection[i][1] * velocity * 14 + projection[i][2]);
        }
        return out;
    }

    static double value(double[] features, int action) {
        double sum = 0;
        for (int i = 0; i < FEATURES; i++) sum += features[i] * weights[action][i];
        return sum;
    }

    static int best(double[] features) {
        int best = 0;
        for (int action = 1; action < 3; action++) if (value(features, action) > value(features, best)) best = action;
        return best;
    }

    static void train() throws InterruptedException {
        for (int i = 0; i < FEATURES; i++) {
            projection[i] = new double[] {3 * random.nextGaussian(), 3 * random.nextGaussian(), 6 * random.nextDouble()};
        }
        Replay replay = new Replay();
        double position = -0.5, velocity = 0;
        for (int step = 1; ; step++) {
            int action = random.nextDouble() < 0.1 ? random.nextInt(3) : best(features(position, velocity));
            double faster = Math.max(-0.07, Math.min(0.07, velocity + (action - 1) * 0.001 - Math.cos(3 * position) * 0.0025));
            double further = Math.max(-1.2, position + faster);
            replay.add(new double[] {position, velocity, action, further, faster});
            position = further >= 0.5 ? -0.5 : further;
            velocity = further >= 0.5 || further == -1.2 ? 0 : faster;
            double[][] rows = replay.all();
            for (int n = 0; n < 64; n++) {
                double[] row = rows[random.nextInt(rows.length)], before = features(row[0], row[1]), after = features(row[3], row[4]);
                double error = -1 + (row[3] >= 0.5 ? 0 : 0.99 * value(after, best(after))) - value(before, (int) row[2]);
                for (int i = 0; i < FEATURES; i++) weights[(int) row[2]][i] += 0.1 / FEATURES * error * before[i];
            }
            System.out.println("step=" + step);
        }
    }

    public static void main(String[] args) throws Exception {
        HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(args[0])), 0);
        server.createContext("/train", exchange -> {
            exchange.sendResponseHeaders(202, -1);
            new Thread(() -> {
                try { train(); } catch (InterruptedException stopped) { }
            }, "trainer").start();
        });
        server.start();
    }
}
